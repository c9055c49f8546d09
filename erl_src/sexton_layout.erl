%% @private Lines, tables and amounts, for a person to read in the shell.
-module(sexton_layout).

-export([line/1, line/2, table/2, paragraphs/1, series/1, name/1, count/2, bytes/1, age/1, duration/1]).

-type text() :: unicode:chardata().

-spec line(text()) -> text().
line(Text) ->
    [Text, $\n].

-spec line(io:format(), list()) -> text().
line(Format, Arguments) ->
    line(io_lib:format(Format, Arguments)).

%% With no rows there is no heading either.
-spec table([text()], [[text()]]) -> text().
table(_Head, []) ->
    [];
table(Head, Body) ->
    Rows = [Head | Body],
    Widths = [lists:max([string:length(lists:nth(N, Row)) || Row <- Rows]) || N <- lists:seq(1, length(Head))],
    Pad = fun(Cell, Width) -> ["  ", string:pad(Cell, Width)] end,
    [line(string:trim(lists:zipwith(Pad, Row, Widths), trailing)) || Row <- Rows].

-spec paragraphs([text()]) -> text().
paragraphs(Texts) ->
    lists:join($\n, [Text || Text <- Texts, not string:is_empty(Text)]).

-spec series([text(), ...]) -> text().
series([Only]) -> Only;
series(Texts) -> [lists:join(", ", lists:droplast(Texts)), " and ", lists:last(Texts)].

%% Any term, cut short to fit a column.
-spec name(term()) -> text().
name(Atom) when is_atom(Atom) -> io_lib:format("~tw", [Atom]);
name(Term) -> io_lib:format("~0tp", [Term], [{chars_limit, 40}]).

-spec count(non_neg_integer(), string()) -> text().
count(1, Noun) -> ["1 ", Noun];
count(Count, Noun) -> [digits(Count), $\s, Noun, $s].

digits(Count) when Count < 1000 -> integer_to_list(Count);
digits(Count) -> [digits(Count div 1000), io_lib:format(",~3..0b", [Count rem 1000])].

-spec bytes(non_neg_integer()) -> text().
bytes(Bytes) when Bytes < 1024 -> [integer_to_list(Bytes), " B"];
bytes(Bytes) -> scaled(Bytes / 1024, [{"KiB", 1024}, {"MiB", 1024}, {"GiB", 1024}, {"TiB", 1}]).

-spec age(UnixMillis :: integer()) -> text().
age(UnixMillis) ->
    duration(os:system_time(millisecond) - UnixMillis).

-spec duration(Millis :: integer()) -> text().
duration(Millis) ->
    scaled(max(0, Millis) / 1000, [{"s", 60}, {"min", 60}, {"h", 24}, {"days", 365}, {"years", 1}]).

scaled(Amount, [{_, Next} | [_ | _] = Larger]) when Amount >= Next -> scaled(Amount / Next, Larger);
scaled(Amount, [{Unit, _} | _]) -> io_lib:format("~.1f ~s", [Amount, Unit]).
