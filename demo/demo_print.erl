%% How the demo looks.
-module(demo_print).

-export([step/2, say/2, checked/2, quote/2, progress/3, heading/1, statuses/2, bytes/1]).

-define(BAR, 40).
-define(COLUMN, 24).

-spec step(io:format(), [term()]) -> ok.
step(Format, Arguments) ->
    io:format("~n== " ++ Format ++ "~n", Arguments).

-spec say(io:format(), [term()]) -> ok.
say(Format, Arguments) ->
    io:format("   " ++ Format ++ "~n", Arguments).

-spec checked(io:format(), [term()]) -> ok.
checked(Format, Arguments) ->
    say("ok: " ++ Format, Arguments).

-spec quote(iodata(), string()) -> ok.
quote(Call, Text) ->
    say("> ~ts", [Call]),
    lists:foreach(fun(Line) -> say("| ~ts", [Line]) end, string:lexemes(Text, "\n")).

%% Whole lines, so that it reads as well in a log as on a terminal.
-spec progress(non_neg_integer(), pos_integer(), iodata()) -> ok.
progress(Done, Total, What) ->
    say("[~-*s] ~b of ~b ~s", [?BAR, lists:duplicate(?BAR * Done div Total, $#), Done, Total, What]).

-spec heading([node()]) -> ok.
heading(Nodes) ->
    row("", [atom_to_list(Node) || Node <- Nodes]),
    row("", [cell("tombstones", "disk") || _ <- Nodes]).

-spec statuses(iodata(), [sexton:status()]) -> ok.
statuses(Label, Statuses) ->
    row(Label, [cell(integer_to_list(Count), bytes(Bytes)) || #{tombstones := Count, disk_bytes := Bytes} <- Statuses]).

cell(Tombstones, Disk) ->
    [Tombstones, string:pad(Disk, ?COLUMN div 2 - 1, leading)].

row(Label, Cells) ->
    say("~ts~ts", [string:pad(Label, 7, leading), [string:pad(Cell, ?COLUMN, leading) || Cell <- Cells]]).

-spec bytes(non_neg_integer()) -> iodata().
bytes(Bytes) when Bytes < 1 bsl 20 -> io_lib:format("~.1f KiB", [Bytes / (1 bsl 10)]);
bytes(Bytes) -> io_lib:format("~.1f MiB", [Bytes / (1 bsl 20)]).
