%% @private The status in Prometheus's text format. Every metric is a gauge.
-module(sexton_metrics).

-export([prometheus/1]).

-include("sexton.hrl").

-define(STATES, [ready, bootstrapping, removed, failed, closed]).
-define(STALLS, [held_by, unconfirmed, no_members, diverged, unservable, membership_unavailable, no_applier]).

-spec prometheus(sexton:db() | [sexton:db()] | all) -> binary().
prometheus(all) ->
    prometheus([Db || sexton_registry:exists(), Db <- ets:tab2list(sexton_registry)]);
prometheus(Dbs) when length(Dbs) >= 0 ->
    Statuses = [{Name, sexton:status(Db)} || {Name, Db} <- lists:ukeysort(1, [{name(Db), Db} || Db <- Dbs])],
    States = family(state, "1 for the state that this member is in.", fun state/1, Statuses),
    Open = [Entry || {_, #{}} = Entry <- Statuses],
    unicode:characters_to_binary([States | [family(Name, Help, Read, Open) || {Name, Help, Read} <- metrics()]]);
prometheus(Db) ->
    prometheus([Db]).

name(Db) ->
    case sexton_registry:db(Db) of
        #sexton_db{name = Name} -> Name;
        {error, closed} -> Db
    end.

%% Each fun takes a status, and gives `[{Labels, Value}]'.
metrics() ->
    [
        {stalled, "1 for each reason that reclamation is held up.", fun stalled/1},
        {tombstones, "Tombstones, range markers and expired cells not yet reclaimed.", whole(key(tombstones))},
        {history_events, "Events kept in history.", whole(key(history))},
        {strays, "Writes set aside, to be adopted or discarded.", whole(key(strays))},
        {epochs, "Openings of members that are not yet retired.", whole(key(epochs))},
        {disk_bytes, "The size of the database's files.", whole(key(disk_bytes))},
        {members, "Members of the group, this one included.", whole(size_of(members))},
        {member_in_touch, "1 if the member is being heard from.", each_member(key(in_touch))},
        {member_holding, "1 if the member is holding up reclamation.", each_member(key(holding))},
        {member_silent_seconds, "Time since the member was last heard from.", each_member(age(last_seen))},
        {member_behind_events, "Events that the member has not confirmed.", each_member(key(behind))},
        {member_behind_seconds, "How long the member has been behind.", each_member(fun behind_seconds/1)},
        {member_held_bytes, "History kept for the member.", each_member(key(held_bytes))},
        {member_clock_skew_seconds, "How far the member's clock is ahead of this one.", each_member(fun skew/1)},
        {snapshot_age_seconds, "Time since the snapshot was taken.", each_snapshot(age(held_since))},
        {snapshot_held_bytes, "Old versions kept for the snapshot.", each_snapshot(key(held_bytes))},
        {table_over_budget, "1 for each table that refuses puts for its budget.", fun over_budget/1},
        {unfinished_erasures, "Erasures that have no receipt yet.", whole(size_of(erasures))},
        {erasure_wait_seconds, "The age of the oldest unfinished erasure.", whole(fun erasure_wait/1)}
    ].

state(#{state := State}) -> one_of(state, ?STATES, [State]);
state({error, closed}) -> state(#{state => closed});
state({error, _}) -> state(#{state => failed}).

stalled(#{stability := Stability, held_by := HeldBy}) ->
    Stall =
        case Stability of
            {error, {Reason, _Names}} -> [Reason];
            {error, Reason} -> [Reason];
            {ok, _} -> []
        end,
    one_of(reason, ?STALLS, [held_by || HeldBy =/= []] ++ Stall).

one_of(Label, Possible, Present) ->
    [{[{Label, Value}], lists:member(Value, Present)} || Value <- Possible].

behind_seconds(#{held_since := undefined}) -> 0;
behind_seconds(#{held_since := Since}) -> seconds_since(Since).

skew(#{clock_skew := Millis}) ->
    Millis / 1000.

over_budget(#{over_budget := Tables}) ->
    [{[{table, Name}], 1} || Name <- lists:sort(maps:keys(Tables))].

erasure_wait(#{erasures := Erasures}) ->
    lists:max([0 | [seconds_since(Since) || #{since := Since} <- maps:values(Erasures)]]).

key(Key) ->
    fun(#{Key := Value}) -> Value end.

size_of(Key) ->
    fun(#{Key := Map}) -> map_size(Map) end.

age(Key) ->
    fun(#{Key := Since}) -> seconds_since(Since) end.

seconds_since(undefined) -> undefined;
seconds_since(UnixMillis) -> max(0, os:system_time(millisecond) - UnixMillis) / 1000.

whole(Read) ->
    fun(Status) -> [{[], Read(Status)}] end.

each_member(Read) ->
    fun(#{name := Own, members := Members, held_by := HeldBy}) ->
        [
            {[{member, Name}], Read(Member#{holding => lists:member(Name, HeldBy)})}
         || {Name, Member} <- lists:sort(maps:to_list(Members)), Name =/= Own
        ]
    end.

%% A name is printed as a term, so that `daily' and `<<"daily">>' stay two series.
each_snapshot(Read) ->
    fun(#{snapshots := Snapshots}) ->
        [
            {[{snapshot, io_lib:format("~0tp", [Name])}], Read(Snapshot)}
         || {Name, Snapshot} <- lists:sort(maps:to_list(Snapshots))
        ]
    end.

%%% The text format

family(Name, Help, Read, Statuses) ->
    Metric = ["sexton_", atom_to_list(Name)],
    Samples = [
        [Metric, ${, lists:join($,, [label(Label) || Label <- [{db, Db} | Labels]]), "} ", number(Value), $\n]
     || {Db, Status} <- Statuses, {Labels, Value} <- Read(Status), Value =/= undefined
    ],
    [["# HELP ", Metric, $\s, Help, "\n# TYPE ", Metric, " gauge\n", Samples] || Samples =/= []].

label({Key, Value}) when is_atom(Value) -> label({Key, atom_to_list(Value)});
label({Key, Text}) -> [atom_to_list(Key), "=\"", [escape(Char) || Char <- unicode:characters_to_list(Text)], $"].

escape($\\) -> "\\\\";
escape($") -> "\\\"";
escape($\n) -> "\\n";
escape(Char) -> Char.

number(true) -> "1";
number(false) -> "0";
number(Integer) when is_integer(Integer) -> integer_to_list(Integer);
number(Float) -> float_to_list(Float, [{decimals, 3}, compact]).
