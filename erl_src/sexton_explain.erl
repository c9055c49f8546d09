%% @private What holds reclamation, for a person to read. Each remedy is a call that can be pasted into the shell.
-module(sexton_explain).

-export([database/1, cell/3]).

-import(sexton_layout, [line/1, line/2, table/2, paragraphs/1, series/1, name/1, count/2, bytes/1, age/1, duration/1]).

-include("sexton.hrl").

%% Clocks closer than this are not worth a mention.
-define(SKEW, 2000).
%% The most snapshots or erasures to list.
-define(ROWS, 10).

-spec database(sexton_registry:db()) -> string() | {error, term()}.
database(#sexton_db{name = Db} = Found) ->
    with_status(Found, fun(Status) ->
        paragraphs([
            headline(Db, Status),
            members(Status),
            verdict(Db, Status),
            budgets(Status),
            snapshots(Db, Status),
            erasures(Db, Status),
            strays(Db, Status)
        ])
    end).

%% The key is left out of the text, which may end up in a log.
-spec cell(sexton_registry:table(), binary(), binary()) -> string() | {error, term()}.
cell(#sexton_table{db = Db, native = Native, id = Id} = Table, Realm, Key) ->
    sexton_args:check_cell(Realm, Key),
    case sexton_call:request(Native, {inspect, Id, Realm, Key}, infinity) of
        {ok, Inspected} ->
            Cell = Inspected#{live => element(1, sexton:read(Table, Realm, Key, #{r => 1})) =:= ok},
            with_status(Db, fun(Status) -> [key(Cell, Status), outlook(Db, Cell, Status), versions(Db, Cell)] end);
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

%%% A database

headline(Db, #{name := Name, state := State, tombstones := Tombstones, history := History, disk_bytes := Bytes}) ->
    line("~tw on ~tw: ~s, ~s, ~s of history, ~s on disk.", [
        Db, Name, State, count(Tombstones, "tombstone"), count(History, "event"), bytes(Bytes)
    ]).

members(#{name := Own, members := Members, held_by := HeldBy}) ->
    table(["member", "state", "last seen", "behind", "history held", "clock"], [
        [name(Name), standing(lists:member(Name, HeldBy), Member) | figures(Member)]
     || {Name, Member} <- lists:sort(maps:to_list(Members)), Name =/= Own
    ]).

standing(true, _Member) -> "HOLDING";
standing(false, #{in_touch := false}) -> "out of touch";
standing(false, #{}) -> "ok".

figures(#{last_seen := Seen, behind := Behind, held_bytes := Bytes, clock_skew := Skew}) ->
    [
        if Seen =:= undefined -> "never"; true -> [age(Seen), " ago"] end,
        if Behind =:= 0 -> "-"; true -> count(Behind, "event") end,
        if Bytes =:= 0 -> "-"; true -> bytes(Bytes) end,
        if
            Skew > ?SKEW -> [duration(Skew), " ahead"];
            Skew < -?SKEW -> [duration(-Skew), " behind"];
            true -> "-"
        end
    ].

verdict(_Db, #{state := failed, failure := Why}) ->
    line("Writes have stopped, and the storage is being reopened. ~ts", [sexton_error:format(Why)]);
verdict(Db, #{state := removed}) ->
    [
        line("This member was removed from its group, and serves nothing."),
        line("  To come back, with any member as Node: sexton:join(~tw, Node).", [Db])
    ];
verdict(Db, #{state := bootstrapping, bootstrap := #{sponsor := undefined}}) ->
    [
        line("Bootstrapping, and no member has offered a copy yet."),
        line("  Start one of the seeds or members, or name another: sexton:join(~tw, Node).", [Db])
    ];
verdict(_Db, #{state := bootstrapping, bootstrap := #{sponsor := Sponsor, rows := Rows, bytes := Bytes}}) ->
    line("Bootstrapping from ~tw: ~s (~s) so far.", [Sponsor, count(Rows, "row"), bytes(Bytes)]);
verdict(_Db, #{stability := {error, Stall}}) when not is_tuple(Stall); element(1, Stall) =/= unconfirmed ->
    line(sexton_error:format(Stall));
verdict(Db, #{held_by := [_ | _] = HeldBy} = Status) ->
    holders(Db, HeldBy, Status);
verdict(_Db, #{stability := {error, Stall}}) ->
    line(sexton_error:format(Stall));
verdict(_Db, #{snapshots := Snapshots}) when map_size(Snapshots) > 0 ->
    line("No member holds reclamation, but a snapshot keeps what it can read until it is released.");
verdict(_Db, #{tombstones := 0}) ->
    line("Nothing holds reclamation, and no tombstone is left.");
verdict(Db, #{}) ->
    [line("Nothing holds reclamation."), sweep(Db)].

sweep(Db) ->
    line("  Wait for the next sweep, or run: sexton:reclaim(~tw).", [Db]).

holders(Db, Names, #{members := Members}) ->
    [holder(Db, Name, Member) || Name <- Names, #{Name := Member} <- [Members]].

holder(Db, Name, #{behind := Behind, held_bytes := Bytes, held_since := Since} = Member) ->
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
        [line("  It has not confirmed ~s (~s of history).", [count(Behind, "event"), bytes(Bytes)]) || Behind > 0],
        prompt(Db, Name, Member)
    ].

prompt(Db, Name, #{in_touch := true}) ->
    line("  Ask why on ~tw too, or run: sexton:sync(~tw).", [Name, Db]);
prompt(Db, Name, #{}) ->
    line("  Start it, or if it is gone for good: sexton:leave(~tw, ~tw).", [Db, Name]).

budgets(#{over_budget := Tables}) ->
    [
        line("The table ~tw refuses puts.~n  ~ts", [Name, sexton_error:format({over_budget, Plan})])
     || {Name, Plan} <- lists:sort(maps:to_list(Tables))
    ].

snapshots(_Db, #{snapshots := Snapshots}) when map_size(Snapshots) =:= 0 ->
    [];
snapshots(Db, #{snapshots := Snapshots}) ->
    [{Costliest, _} | _] = Sorted = sort_by(fun(#{held_bytes := B, held_since := S}) -> {-B, S} end, Snapshots),
    Rows = [
        [name(Name), name(By), age(Since), bytes(Bytes)]
     || {Name, #{taken_by := By, held_since := Since, held_bytes := Bytes}} <- Sorted
    ],
    [first_rows(["snapshot", "taken by", "age", "versions held"], Rows), $\n, release(Db, Costliest)].

release(Db, Snapshot) ->
    line("  If it is no longer needed: sexton:release_snapshot(~tw, ~0tp).", [Db, Snapshot]).

erasures(_Db, #{erasures := Erasures}) when map_size(Erasures) =:= 0 ->
    [];
erasures(Db, #{erasures := Erasures} = Status) ->
    [{_, #{waiting_for := Awaited}} | _] = Sorted = sort_by(fun(#{since := Since}) -> Since end, Erasures),
    Rows = [
        [name(Id), age(Since), lists:join(", ", lists:map(fun awaited/1, For))]
     || {Id, #{since := Since, waiting_for := For}} <- Sorted
    ],
    [
        first_rows(["erasure", "age", "waiting for"], Rows),
        $\n,
        line("Until an erasure finishes, its data may still be in the files."),
        [obstacle(Db, One, Status) || One <- Awaited]
    ].

awaited({snapshot, Name}) -> ["snapshot ", name(Name)];
awaited({strays, Member}) -> ["strays on ", name(Member)];
awaited(Member) -> name(Member).

obstacle(Db, {snapshot, Name} = Snapshot, _Status) ->
    [line("The oldest waits for ~ts.", [awaited(Snapshot)]), release(Db, Name)];
obstacle(Db, {strays, _} = Strays, _Status) ->
    [line("The oldest waits for ~ts.", [awaited(Strays)]), line("  To see them, there: sexton:strays(~tw).", [Db])];
obstacle(Db, Name, #{members := Members}) ->
    [
        [line("The oldest waits for ~tw.", [Name]), prompt(Db, Name, Member)]
     || #{Name := #{in_touch := false} = Member} <- [Members]
    ].

strays(_Db, #{strays := 0}) ->
    [];
strays(Db, #{strays := Count}) ->
    [
        line("~s set aside, until you call adopt_strays/2 or discard_strays/2.", [count(Count, "write")]),
        line("  To see which: sexton:strays(~tw).", [Db])
    ].

sort_by(Rank, Map) ->
    [Entry || {_, Entry} <- lists:sort([{Rank(Value), Entry} || {_, Value} = Entry <- maps:to_list(Map)])].

first_rows(Head, Rows) ->
    More = length(Rows) - ?ROWS,
    [table(Head, lists:sublist(Rows, ?ROWS)), [line("  and ~b more, in sexton:status/1", [More]) || More > 0]].

%%% One key

key(#{live := true, expires_at := At}, Status) when is_integer(At) ->
    line("The key is live, and expires in ~s.", [duration(At - clock(Status))]);
key(#{live := true, tombstones := 0}, _Status) ->
    line("The key is live, and has no tombstone.");
key(#{live := false, tombstones := 0}, _Status) ->
    line("The key has no value and no tombstone: it was never written, or it has been reclaimed.");
key(#{live := true, range := true}, _Status) ->
    line("The key is live. It was written after a range delete, whose marker remains.");
key(#{range := true, deleted_at := Hlc}, _Status) ->
    line("The key is under a range delete, and was last deleted ~s ago.", [age(Hlc bsr 16)]);
key(#{expires_at := At}, Status) when is_integer(At) ->
    line("The key expired ~s ago, and counts as a tombstone.", [duration(clock(Status) - At)]);
key(#{tombstones := Count, deleted_at := Hlc}, _Status) ->
    line("The key has ~s, from a delete ~s ago.", [count(Count, "tombstone"), age(Hlc bsr 16)]).

outlook(_Db, #{live := Live, tombstones := Count, expires_at := At}, _Status) when Count =:= 0; Live, is_integer(At) ->
    [];
outlook(Db, #{reclaimable := true}, _Status) ->
    [line("It is stable."), sweep(Db)];
outlook(_Db, #{pending := true}, _Status) ->
    line("It stays while a write to this key waits to be applied.");
outlook(Db, #{waiting_for := [_ | _] = Names}, Status) ->
    holders(Db, sexton_names:atoms(Names), Status);
outlook(Db, Cell, Status) ->
    case {slow_clocks(Db, Cell, Status), Cell, Status} of
        {[_ | _] = Slow, _, _} -> [line("It stays until every member's clock has passed the expiry."), Slow];
        {[], #{snapshots := [_ | _]}, _} -> line("It stays while a snapshot can read what was there before.");
        {[], _, #{held_by := [], stability := {ok, _}}} ->
            line("It becomes stable with the next sync rounds, or with: sexton:sync(~tw).", [Db]);
        {[], _, _} -> verdict(Db, Status)
    end.

slow_clocks(Db, #{expires_at := At, range := false}, #{members := Members}) when is_integer(At) ->
    [
        slow_clock(Db, Name, Member)
     || {Name, #{last_seen := Seen, clock_skew := Skew} = Member} <- lists:sort(maps:to_list(Members)),
        is_integer(Seen),
        Seen + Skew < At
    ];
slow_clocks(_Db, _Cell, _Status) ->
    [].

slow_clock(_Db, Name, #{in_touch := true, clock_skew := Skew}) when Skew < -?SKEW ->
    line("  Set the clock of ~tw, which is ~s behind this one.", [Name, duration(-Skew)]);
slow_clock(Db, Name, #{last_seen := Seen} = Member) ->
    [line("~tw last reported its clock ~s ago.", [Name, age(Seen)]), prompt(Db, Name, Member)].

%% The database's own reading, by which expiry is judged.
clock(#{name := Own, members := Members}) ->
    map_get(last_seen, map_get(Own, Members)).

versions(_Db, #{versions := 0}) ->
    [];
versions(_Db, #{versions := Count, snapshots := []}) ->
    line("It has ~s, which no snapshot needs. See sexton:plan/1.", [count(Count, "old version")]);
versions(Db, #{versions := Count, snapshots := [First | _] = Names}) ->
    Readers = series([awaited({snapshot, Name}) || Name <- lists:sublist(Names, ?ROWS)]),
    [line("It has ~s, read by ~ts.", [count(Count, "old version"), Readers]), release(Db, First)].
