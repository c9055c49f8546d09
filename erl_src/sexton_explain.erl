%% @private What holds reclamation, for a person to read.
-module(sexton_explain).

-export([database/1, cell/3]).

-include("sexton.hrl").

%% Clocks closer than this are not worth a mention.
-define(SKEW, 2000).

-spec database(sexton_registry:db()) -> string() | {error, term()}.
database(#sexton_db{name = Name} = Db) ->
    with_status(Db, fun(Status) -> summary(Name, Status) end).

-spec cell(sexton_registry:table(), binary(), binary()) -> string() | {error, term()}.
cell(#sexton_table{db = Db, native = Native, id = Id} = Table, Realm, Key) ->
    sexton_error:check_cell(Realm, Key),
    case sexton_call:request(Native, {inspect, Id, Realm, Key}, infinity) of
        {ok, Cell} ->
            Live = element(1, sexton:read(Table, Realm, Key)) =:= ok,
            with_status(Db, fun(Status) -> tombstones(Db, Live, Cell, Status) end);
        {error, State} when State =:= bootstrapping; State =:= removed ->
            with_status(Db, fun(Status) -> verdict(Db, Status) end);
        Error ->
            Error
    end.

with_status(Db, Describe) ->
    case sexton:status(Db) of
        #{} = Status -> unicode:characters_to_list(Describe(Status));
        Error -> Error
    end.

summary(Db, Status) ->
    #{name := Name, state := State, tombstones := Tombstones, history := History, disk_bytes := Bytes} = Status,
    [
        line("~tw on ~tw: ~s, ~s, ~s of history, ~s on disk.", [
            Db, Name, State, count(Tombstones, "tombstone"), count(History, "event"), bytes(Bytes)
        ]),
        members(Status),
        verdict(Db, Status),
        strays(Db, Status)
    ].

verdict(_Db, #{state := failed, failure := Why}) ->
    line("Writes have stopped, and the storage is being reopened. ~ts", [sexton_error:format(Why)]);
verdict(Db, #{state := removed}) ->
    [
        line("This member was removed from its group, and serves nothing.", []),
        line("To come back: sexton:join(~tw, Node), where Node is a member.", [Db])
    ];
verdict(Db, #{state := bootstrapping, bootstrap := #{sponsor := undefined}}) ->
    [
        line("Bootstrapping, and no member has offered a snapshot yet.", []),
        line("Start one of the seeds or members, or run sexton:join(~tw, Node).", [Db])
    ];
verdict(_Db, #{state := bootstrapping, bootstrap := #{sponsor := Sponsor, rows := Rows, bytes := Bytes}}) ->
    line("Bootstrapping from ~tw: ~s (~s) so far.", [Sponsor, count(Rows, "row"), bytes(Bytes)]);
verdict(_Db, #{stability := {error, Stall}}) when not is_tuple(Stall); element(1, Stall) =/= unconfirmed ->
    line("~ts", [sexton_error:format(Stall)]);
verdict(Db, #{held_by := [_ | _] = HeldBy, members := Members}) ->
    [holder(Db, Name, maps:get(Name, Members, #{})) || Name <- HeldBy];
verdict(_Db, #{stability := {error, Stall}}) ->
    line("~ts", [sexton_error:format(Stall)]);
verdict(_Db, #{tombstones := 0}) ->
    line("Nothing holds reclamation, and there is nothing to reclaim.", []);
verdict(Db, #{}) ->
    line("Nothing holds reclamation. The next sweep takes what is stable, or run sexton:reclaim(~tw).", [Db]).

holder(Db, Name, #{behind := Behind, held_bytes := Bytes, held_since := Since, in_touch := InTouch} = Member) ->
    For = if Since =:= undefined -> ""; true -> [" for ", age(Since)] end,
    Why =
        case Member of
            #{last_seen := undefined} -> "it has never been heard from";
            #{in_touch := false, last_seen := Seen} -> ["it was last heard from ", age(Seen), " ago"];
            #{confirmed := false} -> "it has not confirmed the present membership";
            #{behind := 0} -> "it has not yet heard that the others are up to date";
            #{} -> "it is in touch, but has not made everything durable"
        end,
    [
        line("Reclamation is held by ~tw~s: ~s.", [Name, For, Why]),
        line("  It has not confirmed ~s (~s of history).", [count(Behind, "event"), bytes(Bytes)]),
        case InTouch of
            true -> line("  Run sexton:sync(~tw), or see sexton:why(~tw) on that member.", [Db, Db]);
            false -> line("  Start it, or if it is gone for good: sexton:leave(~tw, ~tw).", [Db, Name])
        end
    ].

strays(_Db, #{strays := 0}) ->
    [];
strays(Db, #{strays := Count}) ->
    line("~s set aside: see sexton:strays(~tw), then adopt_strays/2 or discard_strays/2.", [count(Count, "write"), Db]).

members(#{members := Members}) when map_size(Members) =< 1 ->
    [];
members(#{name := Own, members := Members}) ->
    Rows = [member(Name, Member) || {Name, Member} <- lists:sort(maps:to_list(Members)), Name =/= Own],
    table([["member", "last seen", "behind", "history held", "clock"] | Rows]).

member(Name, #{last_seen := Seen, behind := Behind, held_bytes := Bytes, clock_skew := Skew}) ->
    [
        io_lib:format("~tw", [Name]),
        if Seen =:= undefined -> "never"; true -> [age(Seen), " ago"] end,
        integer_to_list(Behind),
        bytes(Bytes),
        if
            Skew > ?SKEW -> [duration(Skew), " ahead"];
            Skew < -?SKEW -> [duration(-Skew), " behind"];
            true -> "-"
        end
    ].

table([Head | _] = Rows) ->
    Widths = [lists:max([string:length(lists:nth(N, Row)) || Row <- Rows]) || N <- lists:seq(1, length(Head))],
    Pad = fun(Cell, Width) -> ["  ", string:pad(Cell, Width)] end,
    [[string:trim(lists:zipwith(Pad, Row, Widths), trailing), $\n] || Row <- Rows].

%% The key is left out, since the text may end up in a log.
tombstones(_Db, true, #{tombstones := 0}, _Status) ->
    line("The key is live, and has no tombstone.", []);
tombstones(_Db, false, #{tombstones := 0}, _Status) ->
    line("The key has no value and no tombstone: it was never written, or it has been reclaimed.", []);
tombstones(Db, _Live, #{tombstones := Count, deleted_at := Hlc} = Cell, #{members := Members} = Status) ->
    Waiting = sexton_names:atoms(map_get(waiting_for, Cell)),
    [
        line("The key has ~s, from a delete ~s ago.", [count(Count, "tombstone"), age(Hlc bsr 16)]),
        case Cell of
            #{reclaimable := true} -> line("It is stable. The next sweep takes it, or run sexton:reclaim(~tw).", [Db]);
            #{pending := true} -> line("It stays while a write to this key waits to be applied.", []);
            _ when Waiting =/= [] -> [holder(Db, Name, Member) || Name <- Waiting, #{Name := Member} <- [Members]];
            _ when map_get(held_by, Status) =/= []; element(1, map_get(stability, Status)) =:= error ->
                verdict(Db, Status);
            _ -> line("It becomes stable with the next checkpoints and sync rounds, or run sexton:sync(~tw).", [Db])
        end
    ].

line(Format, Arguments) ->
    [io_lib:format(Format, Arguments), $\n].

count(1, Noun) -> ["1 ", Noun];
count(Count, Noun) -> [integer_to_list(Count), $\s, Noun, $s].

bytes(Bytes) when Bytes < 1024 -> [integer_to_list(Bytes), " B"];
bytes(Bytes) -> scaled(Bytes / 1024, [{"KiB", 1024}, {"MiB", 1024}, {"GiB", 1024}, {"TiB", 1}]).

age(UnixMillis) ->
    duration(max(0, os:system_time(millisecond) - UnixMillis)).

duration(Millis) ->
    scaled(Millis / 1000, [{"s", 60}, {"min", 60}, {"h", 24}, {"days", 365}, {"years", 1}]).

scaled(Amount, [{_, Next} | [_ | _] = Larger]) when Amount >= Next -> scaled(Amount / Next, Larger);
scaled(Amount, [{Unit, _} | _]) -> io_lib:format("~.1f ~s", [Amount, Unit]).
