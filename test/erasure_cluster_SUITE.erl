%% Erasure on real nodes: after the receipt, no file of any member holds the secret, raw or in hex.
-module(erasure_cluster_SUITE).
-compile([export_all, nowarn_export_all]).

-import(sexton_case, [assert_mentions/2]).
-import(sexton_cluster, [
    open/2, close/1, restart/2, dir/1, isolate/1, heal/0, on/2, db/2, db/3, table/3, table/4, delete/2, fill/3, key/1,
    until_each/3, until_status/2, converged/1, reclaimed/1
]).
-import(sexton_files, [secret/0]).

-define(NODES, 4).
-include("sexton_cluster_suite.hrl").

-define(OPTIONS, #{
    compression => none,
    tables => #{t => #{}, set => #{crdt => aw_set}, map => #{crdt => rw_map}, versioned => #{versions => #{}}}
}).

all() ->
    [
        an_overwritten_key_and_its_values,
        a_set_member_and_a_map_field,
        an_old_version,
        a_stray,
        a_write_that_arrives_late,
        with_a_member_down,
        with_history_condensed_for_a_member,
        with_each_member_killed_midway,
        with_all_members_killed_midway,
        with_a_member_removed_meanwhile,
        with_a_member_added_meanwhile,
        with_no_timers,
        under_load
    ].

%%% Where the secret is

an_overwritten_key_and_its_values(Config) ->
    [A, B, C] = Nodes = three(Config),
    Secret = plant(Nodes),
    Beside = [binary:part(Secret, 0, 4), <<(binary:part(Secret, 0, 4))/binary, 255>>],
    [ok = table(A, put, [Key, intact]) || Key <- Beside],
    %% A restart moves what there is from the log to table files.
    restart(C, ?OPTIONS),
    ok = table(B, put, [Secret, {again, Secret}, #{w => all}]),
    ok = table(C, put, [Secret, overwritten, #{w => all}]),
    Receipt = assert_erases(A, Nodes, Secret, [{t, Secret}]),
    [?assertEqual({error, not_found}, table(Node, read, [Secret])) || Node <- Nodes],
    [?assertMatch({ok, [{_, intact, _}, {_, intact, _}]}, table(Node, list, [])) || Node <- Nodes],
    until_each(Nodes, [Receipt#{waiting_for => []}], fun(Node) -> db(Node, erasures) end),
    ?assertEqual({ok, Receipt}, erase(B, Secret, [{t, Secret}], 0)),
    [restart(Node, ?OPTIONS) || Node <- Nodes],
    reclaimed(Nodes),
    ?assertEqual([], holders(Nodes, Secret)).

a_set_member_and_a_map_field(Config) ->
    [A, B, C] = Nodes = three(Config),
    Secret = secret(),
    Edits = [
        {A, set, {add, Secret}}, {B, set, {add, {removed, Secret}}}, {C, set, {rmv, {removed, Secret}}},
        {B, set, {add, binary:copy(Secret, 20)}},
        {A, map, {put, Secret, 1}}, {B, map, {put, field, Secret}}, {C, map, {rmv, {never_there, Secret}}}
    ],
    [ok = table(Node, Table, apply, [key(k), Op, #{w => all}]) || {Node, Table, Op} <- Edits],
    ok = table(A, set, apply, [key(kept), {add, intact}]),
    assert_erases(B, Nodes, Secret, [{set, key(k)}, {map, key(k)}]),
    [?assertMatch({ok, [{<<"kept">>, [intact], _}]}, table(Node, set, list, [])) || Node <- Nodes].

an_old_version(Config) ->
    [A, B, C] = Nodes = three(Config, #{reclaim_interval => infinity}),
    Secret = secret(),
    Put = fun(Key, Value) -> ok = table(A, versioned, put, [key(Key), Value, #{w => all}]) end,
    [Put(Key, Value) || {Key, Value} <- [{k, Secret}, {kept, 1}]],
    ok = db(B, snapshot, [audit]),
    [Put(Key, 2) || Key <- [k, kept]],
    ?assertMatch({ok, [_, {{value, Secret}, _}]}, table(C, versioned, versions, [key(k)])),
    until_waiting(C, Secret, [{versioned, key(k)}], [{snapshot, audit}]),
    ?assertMatch({ok, {Secret, _}}, table(A, versioned, read, [key(k), #{snapshot => audit}])),
    ?assertEqual(Nodes, holders(Nodes, Secret)),
    ok = db(A, release_snapshot, [audit]),
    assert_finishes(C, Nodes, Secret),
    [?assertMatch({ok, [{<<"kept">>, 2, _}]}, table(Node, versioned, list, [])) || Node <- Nodes].

a_stray(Config) ->
    [A, _, C] = Nodes = three(Config),
    Secret = secret(),
    sexton_cluster:remove_unawares(Nodes, fun() ->
        [ok = table(C, put, [Key, Key]) || Key <- [Secret, key(kept)]],
        sexton_cluster:shift_clock(A, 1000),
        delete(A, later)
    end),
    ?assertMatch({ok, #{set_aside := 2}}, db(C, join, [A, #{data => merge}])),
    ?assertEqual([C], holders(Nodes, Secret)),
    {ok, _} = erase(A, Secret, [{t, Secret}], 30000),
    ?assertEqual([], holders(Nodes, Secret)),
    ?assertMatch([#{key := <<"kept">>}], db(C, strays)).

a_write_that_arrives_late(Config) ->
    [A, _, C] = Nodes = three(Config),
    Secret = secret(),
    isolate(C),
    ok = table(C, put, [Secret, Secret]),
    ok = table(C, set, apply, [key(k), {add, Secret}]),
    sexton_cluster:shift_clock(A, 1000),
    until_waiting(A, Secret, [{t, Secret}, {set, key(k)}], [C]),
    heal(),
    assert_finishes(A, Nodes, Secret),
    [?assertEqual({ok, []}, table(Node, Table, list, [])) || Node <- Nodes, Table <- [t, set]].

%%% What happens meanwhile

with_a_member_down(Config) ->
    [A, B, C] = Nodes = three(Config),
    Secret = plant(Nodes),
    sexton_nodes:kill(C),
    until_waiting(A, Secret, [{t, Secret}], [C]),
    until_each([A, B], [[C]], fun(Node) -> [Names || #{waiting_for := Names} <- db(Node, erasures)] end),
    assert_mentions(["rasure", C, "sexton:leave("], db(B, explain)),
    ?assertEqual({error, not_found}, table(B, read, [Secret])),
    restart(A, ?OPTIONS),
    restart(C, ?OPTIONS),
    assert_finishes(B, Nodes, Secret).

with_history_condensed_for_a_member(Config) ->
    [A, B, C] = Nodes = three(Config),
    sexton_nodes:kill(C),
    Secret = plant([A, B]),
    Churn = fun() ->
        fill(A, [N rem 10 || N <- lists:seq(1, 2000)], 100),
        until_each([A, B], true, fun(Node) -> map_get(history, db(Node, status)) < 500 end)
    end,
    Churn(),
    until_waiting(A, Secret, [{t, Secret}], [C]),
    Churn(),
    restart(C, ?OPTIONS),
    assert_finishes(A, Nodes, Secret),
    ?assertEqual(10, converged(Nodes)).

with_each_member_killed_midway(Config) ->
    Nodes = three(Config),
    kill_midway(Nodes, [[Node] || Node <- Nodes]).

with_all_members_killed_midway(Config) ->
    Nodes = three(Config),
    kill_midway(Nodes, [Nodes]).

%% Each victim kills itself at the stage that it sees: when the key is hidden, and when its marker has been swept.
kill_midway([A | _] = Nodes, Rounds) ->
    fill(A, lists:seq(1, 5000), 1000),
    Hidden = fun(Status) -> map_get(erasures, Status) =/= #{} end,
    Swept = fun(Status) -> map_get(tombstones, Status) =:= 0 end,
    [
        begin
            Secret = plant(Nodes),
            reclaimed(Nodes),
            Deaths = [monitor(process, Victim) || Victim <- Victims],
            [on(Victim, fun(Db) -> spawn(fun() -> die_after(Db, Stages) end) end) || Victim <- Victims],
            %% The caller's own node may die before it answers.
            try erase(A, Secret, [{t, Secret}], 0) catch _:_ -> died end,
            [receive {'DOWN', Death, _, _, _} -> ok end || Death <- Deaths],
            [restart(Victim, ?OPTIONS) || Victim <- Victims],
            assert_finishes(A, Nodes, Secret)
        end
     || Victims <- Rounds, Stages <- [[Hidden], [Hidden, Swept]]
    ],
    ?assertEqual(5000, converged(Nodes)).

die_after(Db, Stages) ->
    Shell = open_port({spawn_executable, "/bin/sh"}, [{args, ["-c", "read line; kill -9 " ++ os:getpid()]}]),
    [spin(Db, Stage) || Stage <- Stages],
    port_command(Shell, "now\n").

%% With no pause between polls, or the whole erasure might pass in one.
spin(Db, Stage) ->
    Stage(sexton:status(Db)) orelse spin(Db, Stage).

with_a_member_removed_meanwhile(Config) ->
    [A, B, C] = Nodes = three(Config),
    Secret = plant(Nodes),
    close(C),
    until_waiting(A, Secret, [{t, Secret}], [C]),
    ok = db(B, leave, [C]),
    {ok, #{members := Members, unverified := Unverified}} = erase(A, Secret, [{t, Secret}], 30000),
    ?assertEqual({[A, B], [C], [C]}, {lists:sort(maps:keys(Members)), Unverified, holders(Nodes, Secret)}).

with_a_member_added_meanwhile(Config) ->
    [A, _, C, D] = Nodes = ?config(nodes, Config),
    Secret = plant(three(Config)),
    close(C),
    until_waiting(A, Secret, [{t, Secret}], [C]),
    open(D, maps:put(seeds, [A], ?OPTIONS)),
    until_status([D], #{state => ready}),
    open(C, ?OPTIONS),
    assert_finishes(D, Nodes, Secret).

with_no_timers(Config) ->
    [A | _] = Nodes = three(Config),
    Off = maps:from_keys([sync_interval, compaction_interval, reclaim_interval], infinity),
    [close(Node) || Node <- Nodes],
    [open(Node, maps:merge(?OPTIONS, Off#{durability => buffered})) || Node <- Nodes],
    Secret = plant(Nodes),
    assert_erases(A, Nodes, Secret, [{t, Secret}]).

under_load(Config) ->
    [A | _] = Nodes = three(Config),
    Step = fun(Db, N) -> ok = sexton:put({Db, t}, ?R, key(N rem 100), N, #{timeout => 30000}) end,
    Loads = [sexton_cluster:start_load(Node, Step) || Node <- Nodes],
    Secret = plant(Nodes),
    assert_erases(A, Nodes, Secret, [{t, Secret}]),
    Steps = lists:max([sexton_cluster:stop_load(Load) || Load <- Loads]),
    ?assertEqual(min(100, Steps), converged(Nodes)),
    ?assertEqual([], lists:flatmap(fun sexton_cluster:logged/1, Nodes)).

three(Config) ->
    three(Config, #{}).

three(Config, Options) ->
    sexton_cluster:found_three(Config, maps:merge(?OPTIONS, Options)).

%% A fresh secret, as a key and as its value, which the search must find on each of these nodes.
plant(Nodes) ->
    Secret = secret(),
    ok = table(hd(Nodes), put, [Secret, Secret, #{w => length(Nodes), timeout => 30000}]),
    ?assertEqual(Nodes, holders(Nodes, Secret)),
    Secret.

holders(Nodes, Secret) ->
    [Node || Node <- Nodes, sexton_files:files_holding(Secret, dir(Node)) =/= []].

%% The id is stored for good, so it cannot be the secret itself.
id(Secret) ->
    erlang:phash2(Secret).

erase(Node, Secret, Keys, Timeout) ->
    on(Node, fun(Db) ->
        sexton:erase(Db, [{{Db, Table}, ?R, Key} || {Table, Key} <- Keys], #{id => id(Secret), timeout => Timeout})
    end).

until_waiting(Node, Secret, Keys, For) ->
    sexton_cluster:eventually({error, {waiting_for, id(Secret), For}}, fun() -> erase(Node, Secret, Keys, 100) end).

assert_erases(Node, Nodes, Secret, Keys) ->
    ?assertEqual(Nodes, holders(Nodes, Secret)),
    {ok, Receipt} = erase(Node, Secret, Keys, 30000),
    assert_receipt(Receipt, Nodes, Secret).

%% Nobody asks again.
assert_finishes(Node, Nodes, Secret) ->
    Find = fun() -> [Erasure || #{id := Id} = Erasure <- db(Node, erasures), Id =:= id(Secret)] end,
    sexton_cluster:eventually([[]], fun() -> [Names || #{waiting_for := Names} <- Find()] end),
    assert_receipt(hd(Find()), Nodes, Secret).

assert_receipt(#{members := Members, unverified := Unverified} = Receipt, Nodes, Secret) ->
    ?assertEqual([], [File || Node <- Nodes, File <- sexton_files:files_holding(Secret, dir(Node))]),
    ?assertEqual({Nodes, []}, {lists:sort(maps:keys(Members)), Unverified}),
    Receipt.
