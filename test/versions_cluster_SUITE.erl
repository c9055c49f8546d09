%% The quorum rule, quorum reads, snapshots and budgets on real nodes.
-module(versions_cluster_SUITE).
-compile([export_all, nowarn_export_all]).

-import(sexton_case, [assert_mentions/2]).
-import(sexton_cluster, [
    found_three/2, open/2, close/1, restart/2, isolate/1, heal/0, on/2, db/2, db/3, table/3, table/4, write/3, write/4,
    delete/2, read/2, read/3, fill/3, key/1, eventually/2, until_each/3, until_status/2, reclaimed/1
]).

-define(NODES, 4).
-include("sexton_cluster_suite.hrl").

-define(KB, <<0:8000>>).

all() ->
    [
        old_versions_go_while_a_member_is_down,
        old_versions_stay_without_a_quorum,
        a_quorum_read_sees_a_quorum_write,
        a_quorum_that_is_not_there_is_named,
        reconcile_needs_the_quorum_also_for_a_value_that_is_there,
        a_snapshot_reads_the_same_everywhere,
        a_snapshot_leaves_out_a_concurrent_write,
        a_snapshot_reads_a_write_that_arrived_beneath_a_range_delete,
        a_member_that_dropped_a_version_forwards_the_read,
        one_name_taken_twice_is_unavailable,
        a_forgotten_snapshot_is_named_on_every_member,
        a_budget_names_the_member_that_is_away,
        a_budget_names_the_member_that_lags
    ].

%%% The quorum rule

old_versions_go_while_a_member_is_down(Config) ->
    [A, B, C] = Nodes = versioned(Config, #{r => 2}),
    [ok = write(A, Key, 0, #{w => all}) || Key <- [k, doomed]],
    sexton_nodes:kill(C),
    [write(A, k, N) || N <- lists:seq(1, 10)],
    delete(B, doomed),
    until_each([A, B], {[{value, 10}], [deleted]}, fun(Node) -> {versions(Node, k), versions(Node, doomed)} end),
    until_status([A, B], #{tombstones => 1, held_by => [C]}),
    ?assertMatch(#{unsafe := false, no_quorum := false, absent := [C], reclaimed_bytes := 0}, plan(A)),
    restart(C, #{}),
    ?assertEqual({{ok, 10}, {error, not_found}}, {read(C, k), read(C, doomed)}, "the table's own r"),
    reclaimed(Nodes),
    until_each(Nodes, {[{value, 10}], []}, fun(Node) -> {versions(Node, k), versions(Node, doomed)} end).

old_versions_stay_without_a_quorum(Config) ->
    [A, B, C] = Nodes = versioned(Config, #{r => 2}),
    isolate(A),
    eventually([B, C], fun() -> map_get(absent, plan(A)) end),
    [write(A, k, N) || N <- [1, 2]],
    ?assertMatch({ok, #{versions := 0}}, db(A, reclaim)),
    ?assertMatch({#{no_quorum := true, unsafe := true}, [_, _]}, {plan(A), versions(A, k)}),
    heal(),
    until_each(Nodes, [{value, 2}], fun(Node) -> versions(Node, k) end).

%%% Quorum reads

a_quorum_read_sees_a_quorum_write(Config) ->
    [A, B, C] = Nodes = found_three(Config, #{tables => #{t => #{}, n => #{crdt => g_counter}}}),
    Reads = [
        fun() -> read(C, k, #{r => 2}) end,
        fun() -> {ok, [{_, N, _}]} = table(C, range, [<<>>, infinity, #{r => quorum}]), {ok, N} end,
        fun() -> table(C, fold, [<<>>, infinity, fun({_, N, _}, _) -> N end, none, #{r => all}]) end,
        fun() -> {ok, {N, _}} = table(C, n, read, [key(k), #{r => 2}]), {ok, N} end
    ],
    %% With no rounds, nothing but the read repairs what C has missed.
    [close(Node) || Node <- Nodes],
    [open(Node, #{sync_interval => infinity, compaction_interval => infinity}) || Node <- Nodes],
    ok = db(A, sync),
    [
        begin
            isolate(C),
            ok = write(A, k, N, #{w => 2}),
            ok = table(B, n, counter_inc, [key(k), 1, #{w => 2}]),
            ?assertNotEqual({ok, N}, read(C, k)),
            heal(),
            ?assertEqual({ok, N}, Read())
        end
     || {N, Read} <- lists:enumerate(Reads)
    ].

a_quorum_that_is_not_there_is_named(Config) ->
    [A, B, C] = versioned(Config, #{r => 3, w => 3}),
    write(A, k, 1),
    sexton_nodes:kill(C),
    Soon = #{timeout => 300},
    Missing = {error, {no_quorum, [C]}},
    ?assertEqual(Missing, write(A, k, 2, Soon)),
    ?assertEqual(Missing, read(B, k, Soon)),
    ?assertEqual(Missing, table(A, range, [<<>>, infinity, Soon])),
    Queue = fun(Db) -> ok = sexton:apply_async({Db, t}, ?R, key(k), {set, 3}), sexton:await({Db, t}, Soon) end,
    ?assertEqual(Missing, on(A, Queue)),
    ?assertEqual(ok, write(A, k, 4, #{w => 2})),
    ?assertEqual({{ok, 4}, {ok, 4}}, {read(B, k, #{r => 1}), read(B, k, #{r => quorum})}).

reconcile_needs_the_quorum_also_for_a_value_that_is_there(Config) ->
    [A, B, C] = versioned(Config, #{w => 2}),
    isolate(A),
    Reconcile = fun(Timeout) -> table(A, reconcile, [key(k), 1, #{timeout => Timeout}]) end,
    [?assertEqual({error, {no_quorum, [B, C]}}, Reconcile(200)) || _ <- [new, unchanged]],
    heal(),
    ?assertEqual(ok, Reconcile(30000)).

%%% Snapshots

a_snapshot_reads_the_same_everywhere(Config) ->
    [A, B, C, D] = Nodes = ?config(nodes, Config),
    versioned(Config, #{}),
    [ok = write(Node, Key, 1, #{w => all}) || {Node, Key} <- [{A, overwritten}, {B, deleted}, {C, in_range}]],
    Then = table(A, list, []),
    ok = db(A, snapshot, [s]),
    [write(A, Key, 2) || Key <- [overwritten, late]],
    delete(B, deleted),
    ok = table(C, delete_range, [key(i), key(j)]),
    ok = db(A, sync),
    [restart(Node, #{}) || Node <- [A, B, C]],
    open(D, #{seeds => [B]}),
    sexton_cluster:until_members(Nodes),
    until_status(Nodes, #{history => 0}),
    [{ok, _} = db(Node, Call) || Node <- Nodes, Call <- [retire, reclaim]],
    sexton_cluster:split(Nodes),
    [?assertEqual({[s], Then}, {db(Node, snapshots), at(Node, s)}) || Node <- Nodes],
    heal(),
    ok = db(D, release_snapshot, [s]),
    reclaimed(Nodes),
    until_each(Nodes, {[], [{value, 2}]}, fun(Node) -> {db(Node, snapshots), versions(Node, overwritten)} end).

a_snapshot_leaves_out_a_concurrent_write(Config) ->
    [A, _, C] = Nodes = versioned(Config, #{r => 3}),
    isolate(C),
    write(A, k, 1),
    [write(C, Key, unseen) || Key <- [k, other]],
    sexton_cluster:shift_clock(A, 1000),
    ok = db(A, snapshot, [s]),
    Then = table(A, range, [<<>>, infinity, #{r => 1}]),
    heal(),
    until_status(Nodes, #{history => 0}),
    [?assertEqual(Then, at(Node, s)) || Node <- Nodes].

a_snapshot_reads_a_write_that_arrived_beneath_a_range_delete(Config) ->
    [A, B, _] = Nodes = found_three(Config, #{tables => #{t => #{versions => #{}}}, reclaim_interval => infinity}),
    ok = write(A, k, old, #{w => all}),
    isolate(B),
    write(A, k, pinned),
    ok = db(A, snapshot, [s]),
    sexton_cluster:shift_clock(B, 1000),
    ok = table(B, delete_realm, []),
    heal(),
    until_each(Nodes, [s], fun(Node) -> db(Node, snapshots) end),
    [?assertEqual({ok, pinned}, read(Node, k, #{snapshot => s})) || Node <- Nodes].

a_member_that_dropped_a_version_forwards_the_read(Config) ->
    [A, B, C] = Nodes = versioned(Config, #{}),
    ok = write(A, k, 1, #{w => all}),
    fill(A, lists:seq(1, 2500), 200),
    reclaimed(Nodes),
    isolate(C),
    ok = db(C, snapshot, [s]),
    Then = table(C, list, []),
    write(A, k, 2),
    until_each([A, B], [{value, 2}], fun(Node) -> versions(Node, k) end),
    heal(),
    until_status(Nodes, #{history => 0}),
    [?assertEqual({{ok, 1}, Then}, {read(Node, k, #{snapshot => s}), at(Node, s)}) || Node <- Nodes],
    ?assertEqual({error, not_found}, read(A, never, #{snapshot => s})),
    close(C),
    restart(A, #{}),
    ?assertEqual({error, snapshot_unavailable}, read(A, k, #{snapshot => s, timeout => 500})).

one_name_taken_twice_is_unavailable(Config) ->
    [A, _, C] = Nodes = versioned(Config, #{}),
    isolate(C),
    [begin write(Node, k, Node), ok = db(Node, snapshot, [s]) end || Node <- [A, C]],
    heal(),
    until_status(Nodes, #{history => 0}),
    [?assertEqual({[s], {error, snapshot_unavailable}}, {db(Node, snapshots), at(Node, s)}) || Node <- Nodes],
    ok = db(A, release_snapshot, [s]),
    until_each(Nodes, {[], 1}, fun(Node) -> {db(Node, snapshots), length(versions(Node, k))} end).

a_forgotten_snapshot_is_named_on_every_member(Config) ->
    [A, B, _] = Nodes = versioned(Config, #{}),
    Keys = lists:seq(1, 100),
    fill(A, Keys, 1000),
    Before = os:system_time(millisecond),
    ok = db(A, snapshot, [forgotten]),
    Taken = os:system_time(millisecond),
    ok = db(A, sync),
    fill(B, Keys, clear),
    Named = fun(Node) ->
        #{snapshots := #{forgotten := #{taken_by := By, held_since := Since, held_bytes := Bytes}}} = db(Node, status),
        {By, Before =< Since andalso Since =< Taken, Bytes div 20000}
    end,
    until_each(Nodes, {A, true, 100000 div 20000}, Named),
    [assert_mentions(["forgotten", A, "KiB", "sexton:release_snapshot("], db(Node, explain)) || Node <- Nodes],
    ok = db(B, release_snapshot, [forgotten]),
    reclaimed(Nodes).

%%% Budgets

a_budget_names_the_member_that_is_away(Config) ->
    [A, B, C] = Nodes = versioned(Config, #{r => 3, budget => 10000}),
    write(A, doomed, 1),
    sexton_nodes:kill(C),
    {over_budget, Plan} = Reason = put_until_refused(A),
    ?assertMatch(#{fits := false, no_quorum := true, absent := [C]}, Plan),
    [assert_mentions(["budget", C], Text) || Text <- [sexton:format_error(Reason), db(A, explain)]],
    put_until_refused(B),
    assert_mentions(["is live"], table(A, explain, [key(doomed)])),
    delete(A, doomed),
    eventually({error, not_found}, fun() -> read(B, doomed, #{r => 1}) end),
    restart(C, #{}),
    until_each(Nodes, ok, fun(Node) -> write(Node, k, 1, #{}) end).

a_budget_names_the_member_that_lags(Config) ->
    %% A member that is silent for a few rounds is absent, not lagging.
    Tables = #{t => #{versions => #{budget => 10000}}},
    [A, _, C] = Nodes = found_three(Config, #{tables => Tables, compaction_interval => 10000}),
    Applier = fun(How) -> ok = on(C, fun(Db) -> sys:How(sexton_registry:process(Db, applier)) end) end,
    Applier(suspend),
    %% The second member lags too, for a moment.
    eventually(#{unsafe => true, lagging => [C], blocked_by => #{{?R, key(k)} => [C]}}, fun() ->
        {over_budget, Plan} = put_until_refused(A),
        maps:with([unsafe, lagging, blocked_by], Plan)
    end),
    Applier(resume),
    until_each(Nodes, ok, fun(Node) -> write(Node, k, 1, #{}) end).

put_until_refused(Node) ->
    sexton_nodes:until(fun() -> write(Node, k, ?KB, #{}) =/= ok end),
    {error, Reason} = write(Node, k, ?KB, #{}),
    Reason.

versioned(Config, Versions) ->
    found_three(Config, #{tables => #{t => #{versions => Versions}}}).

versions(Node, Key) ->
    {ok, Versions} = table(Node, versions, [key(Key)]),
    [Version || {Version, _Hlc} <- Versions].

plan(Node) ->
    {ok, Plan} = on(Node, fun(Db) -> sexton:plan({Db, t}) end),
    Plan.

at(Node, Snapshot) ->
    table(Node, range, [<<>>, infinity, #{snapshot => Snapshot}]).
