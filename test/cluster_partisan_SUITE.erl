%% What only Partisan has: a member list of its own, and an application that may not be running.
-module(cluster_partisan_SUITE).
-compile([export_all, nowarn_export_all]).

-import(sexton_case, [assert_mentions/2]).
-import(sexton_cluster, [found/1, db/2, write/4, delete/2, read/2, until_status/2, until_members/1, reclaimed/1]).
-import(sexton_nodes, [call/4, until/1]).

-include("sexton_test.hrl").

suite() -> [{timetrap, {minutes, 2}}].

all() ->
    [
        a_node_that_leaves_partisan_is_removed,
        a_dead_node_that_is_expelled_is_removed,
        a_stopped_partisan_stalls_and_removes_no_one
    ].

%% A leave changes Partisan's cluster for good, so no nodes are reused.
init_per_testcase(_Case, Config) ->
    case sexton_cluster:start(partisan, 3, Config) of
        {skip, _} = Skip -> Skip;
        Started -> sexton_cluster:begin_case(Started)
    end.

end_per_testcase(_Case, Config) ->
    sexton_cluster:end_case_and_stop(Config).

a_node_that_leaves_partisan_is_removed(Config) ->
    [A, B, C] = with_a_key(Config),
    ok = call(C, partisan_peer_service, leave, []),
    delete(A, k),
    until_members([A, B]),
    reclaimed([A, B]).

a_dead_node_that_is_expelled_is_removed(Config) ->
    [A, B, C] = with_a_key(Config),
    Spec = call(C, partisan, node_spec, []),
    sexton_nodes:kill(C),
    delete(A, k),
    ?assertEqual({error, {unreachable, [C]}}, db(A, sync)),
    ?assertMatch(#{held_by := [C], tombstones := 1}, db(A, status)),
    ok = call(B, partisan_peer_service, leave, [Spec]),
    until_members([A, B]),
    reclaimed([A, B]).

a_stopped_partisan_stalls_and_removes_no_one(Config) ->
    [A, _, _] = Nodes = with_a_key(Config),
    sexton_cluster:isolate(A),
    delete(A, k),
    until_status([A], #{stability => {error, membership_unavailable}, tombstones => 1}),
    ?assertEqual({error, membership_unavailable}, db(A, reclaim)),
    assert_mentions(["Start Partisan"], db(A, explain)),
    Warned = fun({Level, Text}) -> Level =:= warning andalso string:find(Text, "Start Partisan") =/= nomatch end,
    until(fun() -> lists:any(Warned, sexton_cluster:logged(A)) end),
    sexton_cluster:heal(),
    reclaimed(Nodes),
    [?assertEqual({Nodes, {error, not_found}}, {db(Node, members), read(Node, k)}) || Node <- Nodes].

with_a_key(Config) ->
    [A | _] = Nodes = ?config(nodes, Config),
    [?assertNot(call(Node, erlang, is_alive, [])) || Node <- Nodes],
    found(Nodes),
    ok = write(A, k, 1, #{w => all}),
    Nodes.
