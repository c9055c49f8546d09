%% Expiry and range deletes among members that are apart, or whose clocks are wrong.
-module(deleting_cluster_SUITE).
-compile([export_all, nowarn_export_all]).

-import(sexton_case, [assert_mentions/2]).
-import(sexton_cluster, [
    found_three/2, open/2, restart/2, dir/1, isolate/1, heal/0, shift_clock/2, on/2, db/2, db/3, table/3, table/4,
    write/3, write/4, delete/2, read/2, rows/1, fill/3, key/1, until_each/3, until_status/2, converged/1, reclaimed/1,
    rounds_pass/2
]).
-import(sexton_samples, [crdts/0, op/2, value/2]).

-define(NODES, 4).
-include("sexton_cluster_suite.hrl").

-define(EVERY_TYPE, #{tables => (sexton_samples:tables())#{t => #{}}}).

all() ->
    [
        a_fast_clock_expires_nothing_for_the_others,
        an_expired_value_waits_for_the_slowest_clock,
        an_expired_value_beats_an_older_write_that_arrives_late,
        a_new_member_learns_the_expiries,
        a_range_delete_beats_what_has_not_seen_it,
        a_write_must_have_seen_both_of_two_range_deletes,
        a_new_member_takes_the_markers,
        a_restored_disk_brings_no_range_back,
        a_range_delete_may_be_a_stray,
        a_remote_range_delete_reaches_subscribers,
        an_abandoned_fold_keeps_no_deleted_realm_on_disk
    ].

%%% Expiry

a_fast_clock_expires_nothing_for_the_others(Config) ->
    [A, B, C] = Nodes = found_three(Config, #{tables => #{t => #{ttl => ?HOUR}}}),
    Years = fun(Node) -> #{members := #{C := #{clock_skew := Skew}}} = db(Node, status), round(Skew / ?YEAR) end,
    ok = write(A, token, 1, #{w => all}),
    shift_clock(C, 10 * ?YEAR),
    ok = write(C, k, future, #{w => all}),
    until_each([A, B], 10, Years),
    assert_mentions([C, "10.0 years ahead"], db(A, explain)),
    ok = write(B, later_token, 1, #{w => all}),
    ok = db(C, sync),
    [?assertMatch({ok, #{discarded := 0}}, db(Node, reclaim)) || Node <- Nodes],
    ?assertEqual({#{k => future}, #{k => future, token => 1, later_token => 1}}, {rows(C), rows(A)}),
    shift_clock(C, 0),
    delete(A, k),
    reclaimed(Nodes),
    [?assertEqual(#{token => 1, later_token => 1}, rows(Node)) || Node <- Nodes],
    until_each([A, B], 0, Years),
    %% What C once reported must not count now that it is the slowest.
    [shift_clock(Node, ?HOUR) || Node <- [A, B]],
    [?assertMatch({ok, #{discarded := 0}}, db(Node, reclaim)) || Node <- Nodes],
    shift_clock(C, ?HOUR),
    reclaimed(Nodes),
    ?assertEqual(0, converged(Nodes)).

an_expired_value_waits_for_the_slowest_clock(Config) ->
    [A, B, C] = Nodes = found_three(Config, #{}),
    ok = write(A, k, 1, #{ttl => ?HOUR}),
    reclaimed(Nodes),
    sexton_nodes:kill(C),
    [shift_clock(Node, ?HOUR) || Node <- [A, B]],
    until_status([A, B], #{tombstones => 1, held_by => [C]}),
    ?assertMatch({ok, #{discarded := 0}}, db(A, reclaim)),
    assert_mentions([C, "expired"], table(A, explain, [key(k)])),
    restart(C, #{}),
    rounds_pass({A, C}, 300),
    ?assertEqual({{error, not_found}, {ok, 1}}, {read(A, k), read(C, k)}),
    ?assertMatch({ok, #{discarded := 0}}, db(A, reclaim)),
    shift_clock(C, ?HOUR),
    reclaimed(Nodes).

an_expired_value_beats_an_older_write_that_arrives_late(Config) ->
    [A, _, C] = Nodes = found_three(Config, #{}),
    isolate(C),
    write(C, k, older),
    shift_clock(A, 1000),
    ok = write(A, k, newer, #{ttl => ?HOUR}),
    [shift_clock(Node, 2 * ?HOUR) || Node <- Nodes],
    {ok, _} = db(A, reclaim),
    heal(),
    reclaimed(Nodes),
    ?assertEqual(0, converged(Nodes)).

a_new_member_learns_the_expiries(Config) ->
    [A, _, _, D] = Nodes = ?config(nodes, Config),
    found_three(Config, #{}),
    ok = on(A, fun(Db) -> sexton:alter_table({Db, t}, #{ttl => ?HOUR}) end),
    write(A, first, 1),
    reclaimed(Nodes -- [D]),
    open(D, #{seeds => [A]}),
    ok = write(D, second, 1, #{timeout => 30000}),
    ok = write(D, kept, 1, #{ttl => infinity}),
    ?assertEqual(3, converged(Nodes)),
    [shift_clock(Node, ?HOUR) || Node <- Nodes],
    reclaimed(Nodes),
    %% With the clocks back, only what was reclaimed is missing.
    [shift_clock(Node, 0) || Node <- Nodes],
    [?assertEqual(#{kept => 1}, rows(Node)) || Node <- Nodes].

%%% Range deletes

a_range_delete_beats_what_has_not_seen_it(Config) ->
    [A, B, C] = Nodes = found_three(Config, ?EVERY_TYPE),
    change(A, [seen, rewritten, z], old),
    reclaimed(Nodes),
    sexton_cluster:split(Nodes),
    change(A, [earlier, rewritten], old),
    delete_ranges(B),
    change(B, [rewritten], new),
    change(C, [later], old),
    heal(),
    assert_every_type(Nodes, fun(Crdt) ->
        [{key(later), old} || Crdt =:= lww_register] ++ [{key(rewritten), value(Crdt, new)}, {key(z), value(Crdt, old)}]
    end).

a_write_must_have_seen_both_of_two_range_deletes(Config) ->
    [A, B, C] = Nodes = found_three(Config, ?EVERY_TYPE),
    sexton_cluster:split(Nodes),
    [begin delete_ranges(Node), change(Node, [one, both], old) end || Node <- [B, A]],
    sexton_cluster:heal([A, B]),
    until_each([A, B], {error, not_found}, fun(Node) -> table(Node, g_counter, read, [key(one)]) end),
    [ok = write(Node, barrier, 1, #{w => 2}) || Node <- [A, B]],
    change(A, [both], new),
    ?assertMatch(#{held_by := [C]}, db(A, status)),
    heal(),
    assert_every_type(Nodes, fun(Crdt) ->
        [{key(both), value(Crdt, new)}] ++ [{key(one), old} || Crdt =:= lww_register]
    end).

a_new_member_takes_the_markers(Config) ->
    [A, _, C, D] = Nodes = ?config(nodes, Config),
    found_three(Config, ?EVERY_TYPE),
    change(A, [k, hidden], old),
    isolate(C),
    change(C, [late], old),
    shift_clock(A, 1000),
    delete_ranges(A),
    change(A, [k], new),
    open(D, #{seeds => [A]}),
    until_status([D], #{state => ready}),
    heal(),
    assert_every_type(Nodes, fun(Crdt) -> [{key(k), value(Crdt, new)}] end).

a_restored_disk_brings_no_range_back(Config) ->
    [A, _, C] = Nodes = found_three(Config, ?EVERY_TYPE),
    change(C, [k, z], old),
    ok = db(C, sync),
    ok = db(C, backup, [dir(backup)]),
    delete_ranges(A),
    reclaimed(Nodes),
    sexton_cluster:wipe(C),
    open(C, #{dir => dir(backup)}),
    until_each([C], {error, not_found}, fun(Node) -> table(Node, g_set, read, [key(k)]) end),
    assert_every_type(Nodes, fun(Crdt) -> [{key(z), value(Crdt, old)}] end),
    ?assertEqual([], db(C, strays)).

a_range_delete_may_be_a_stray(Config) ->
    [A, _, C] = Nodes = found_three(Config, #{tables => #{t => #{crdt => g_counter}}}),
    [ok = table(A, counter_inc, [key(Key), 1, #{w => all}]) || Key <- [k, z]],
    sexton_cluster:remove_unawares(Nodes, fun() -> ok = table(C, delete_range, [key(a), key(z)]) end),
    ?assertMatch({ok, #{set_aside := 1}}, db(C, join, [A, #{data => merge}])),
    ?assertMatch([#{table := t, key := <<"a">>, op := {delete_range, <<"a">>, <<"z">>}}], db(C, strays)),
    ?assertEqual(#{k => 1, z => 1}, rows(C)),
    ok = db(C, adopt_strays, [all]),
    reclaimed(Nodes),
    [?assertEqual(#{z => 1}, rows(Node)) || Node <- Nodes].

a_remote_range_delete_reaches_subscribers(Config) ->
    [A, B, _] = found_three(Config, #{}),
    Change = on(B, fun(Db) ->
        {ok, Ref} = sexton:subscribe({Db, t}),
        ok = erpc:call(A, sexton, delete_realm, [{Db, t}, ?R]),
        receive {sexton, Ref, Message} -> Message end
    end),
    ?assertMatch(#{realm := ?R, key := <<>>, op := {delete_range, <<>>, infinity}, source := remote}, Change).

an_abandoned_fold_keeps_no_deleted_realm_on_disk(Config) ->
    [A, B, _] = Nodes = found_three(Config, #{}),
    {Rows, Bytes} = {10000, 100000000},
    Sizes = fun() -> [sexton_files:size_of(dir(Node)) || Node <- Nodes] end,
    fill(A, lists:seq(1, Rows), Bytes div Rows),
    reclaimed(Nodes),
    ?assert(lists:min(Sizes()) >= Bytes),
    Fold = on(A, fun(Db) ->
        Caller = self(),
        Stop = fun(_Row, _) -> Caller ! {stopped, self()}, receive after infinity -> ok end end,
        spawn(fun() -> sexton:fold_all({Db, t}, Stop, ok, #{limit => 10}) end),
        receive {stopped, Pid} -> Pid end
    end),
    ok = table(B, delete_realm, []),
    sexton_nodes:until(fun() -> lists:max(Sizes()) < Bytes div 20 orelse Sizes() end, 60000),
    reclaimed(Nodes),
    ?assert(sexton_nodes:call(A, erlang, is_process_alive, [Fold])),
    ?assertEqual(0, converged(Nodes)).

change(Node, Keys, Which) ->
    ok = on(Node, fun(Db) ->
        sexton:apply_many([{{Db, Crdt}, ?R, key(Key), op(Crdt, Which)} || Crdt <- crdts(), Key <- Keys])
    end).

%% All keys but `z'.
delete_ranges(Node) ->
    [ok = table(Node, Crdt, delete_range, [key(a), key(z)]) || Crdt <- crdts()].

assert_every_type(Nodes, Expected) ->
    All = [{Crdt, Expected(Crdt)} || Crdt <- crdts()],
    Actual = fun(Node) -> [{Crdt, sexton_case:pairs(table(Node, Crdt, list, []))} || Crdt <- crdts()] end,
    until_each(Nodes, All, Actual),
    reclaimed(Nodes),
    [?assertEqual(All, Actual(Node)) || Node <- Nodes].
