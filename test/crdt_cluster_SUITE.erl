%% Every CRDT across a three-way split, and tables whose declarations conflict.
-module(crdt_cluster_SUITE).
-compile([export_all, nowarn_export_all]).

-import(sexton_cluster, [
    found/2, split/1, heal/0, on/2, db/2, db/3, eventually/2, until_status/2, reclaimed/1, table/3
]).

-include("sexton_cluster_suite.hrl").

all() ->
    [
        lww_register, mv_register, max_register, min_register, g_counter, pn_counter, g_set, two_p_set,
        aw_set, rw_set, aw_map, rw_map, ew_flag, dw_flag,
        the_earlier_declaration_owns_the_name
    ].

lww_register(Config) ->
    check(Config, lww_register, [{set, 0}], [[{set, a}], [clear], [{set, c}]], c),
    check(Config, lww_register, [{set, 0}], [[{set, a}], [{set, b}], [clear]], not_found),
    empties(Config).

mv_register(Config) ->
    check(Config, mv_register, [{set, 0}], [[{set, lost}, {set, a}], [{set, b}], [clear]], [a, b]),
    empties(Config).

max_register(Config) ->
    check(Config, max_register, [{set, 5}], [[{set, 7}], [{set, 9}, {set, 1}], [{set, -20}]], 9),
    cannot_be_emptied(Config, max_register).

min_register(Config) ->
    check(Config, min_register, [{set, 5}], [[{set, 2}], [{set, -9}, {set, 1}], [{set, 20}]], -9),
    cannot_be_emptied(Config, min_register).

g_counter(Config) ->
    check(Config, g_counter, [{inc, 1}], [[{inc, 10}, {inc, 10}], [{inc, 300}], [{inc, 4000}]], 4321),
    cannot_be_emptied(Config, g_counter).

pn_counter(Config) ->
    check(Config, pn_counter, [{inc, 1}], [[{inc, 10}, {inc, 10}], [{inc, -300}], [{inc, 4000}]], 3721),
    cannot_be_emptied(Config, pn_counter).

g_set(Config) ->
    check(Config, g_set, [{add, 0}], [[{add, a}], [{add, b}, {add, a}], [{add, <<"c">>}]], [0, a, b, <<"c">>]),
    cannot_be_emptied(Config, g_set).

two_p_set(Config) ->
    split_set(Config, two_p_set, [kept, new]),
    [A, B, _] = Nodes = ?config(nodes, Config),
    change(A, [{rmv, kept}, {rmv, new}]),
    reclaimed(Nodes),
    %% Its removals are data, which no sweep may take.
    [{ok, _} = db(Node, reclaim) || Node <- Nodes],
    change(B, [{add, Member} || Member <- [kept, new, gone, fresh]]),
    assert_value(Nodes, [fresh]).

aw_set(Config) ->
    split_set(Config, aw_set, [again, contested, kept, new]),
    empties(Config).

rw_set(Config) ->
    split_set(Config, rw_set, [again, kept, new]),
    empties(Config).

split_set(Config, Crdt, Expected) ->
    Before = [{add, Member} || Member <- [kept, gone, contested, again]],
    Apart = [[{rmv, gone}, {rmv, contested}], [{add, contested}, {add, new}], [{rmv, again}, {add, again}]],
    check(Config, Crdt, Before, Apart, Expected).

aw_map(Config) ->
    split_map(Config, aw_map, #{kept => [0], both => [a, b], contested => [b], again => [c]}).

rw_map(Config) ->
    split_map(Config, rw_map, #{kept => [0], both => [a, b], again => [c]}).

split_map(Config, Crdt, Expected) ->
    Before = [{put, Field, 0} || Field <- [kept, gone, both, contested, again]],
    Apart = [
        [{rmv, gone}, {rmv, contested}, {put, both, a}],
        [{put, contested, b}, {put, both, b}],
        [{rmv, again}, {put, again, c}]
    ],
    check(Config, Crdt, Before, Apart, Expected),
    empties(Config).

ew_flag(Config) ->
    check(Config, ew_flag, [enable], [[disable], [enable, disable], []], not_found),
    check(Config, ew_flag, [enable], [[enable], [disable], [disable]], true),
    empties(Config).

dw_flag(Config) ->
    check(Config, dw_flag, [enable], [[disable], [enable], [enable]], not_found),
    check(Config, dw_flag, [enable], [[disable, enable], [enable], []], true),
    empties(Config).

the_earlier_declaration_owns_the_name(Config) ->
    [A, B, C] = Nodes = ?config(nodes, Config),
    found(Nodes, #{tables => #{}}),
    split(Nodes),
    {ok, _} = db(A, open_table, [t, #{crdt => aw_set}]),
    {ok, _} = db(B, open_table, [t, #{crdt => lww_register}]),
    change(A, [{add, a}]),
    change(B, [{set, b}]),
    sexton_cluster:heal([A, B]),
    eventually([a], fun() -> value(B) end),
    ?assertEqual({error, {crdt_mismatch, aw_set}}, db(B, open_table, [t, #{crdt => lww_register}])),
    %% The third member may hold a still earlier declaration.
    ?assertMatch({ok, _}, db(B, reclaim)),
    ?assertEqual([], db(B, strays)),
    heal(),
    assert_value(Nodes, [a]),
    ?assertEqual([t], db(C, tables)),
    until_status([B], #{strays => 1}),
    ?assertMatch([#{table := t, realm := ?R, key := ?K, op := {set, b}}], db(B, strays)).

%% Applies `Before' on all, then each list in `Apart' on one member alone, later members at later times.
check(Config, Crdt, Before, Apart, Expected) ->
    [A | _] = Nodes = ?config(nodes, Config),
    db(A, members) =:= Nodes orelse found(Nodes, #{tables => #{t => #{crdt => Crdt}}}),
    change(A, Before),
    reclaimed(Nodes),
    split(Nodes),
    [change(Node, Ops) || {Node, Ops} <- lists:zip(Nodes, Apart)],
    [?assertEqual([], sexton_nodes:call(Node, erlang, nodes, [connected])) || Node <- Nodes],
    heal(),
    assert_value(Nodes, Expected).

%% The value must be the same once all is applied, and after a sweep.
assert_value(Nodes, Expected) ->
    reclaimed(Nodes),
    [?assertEqual(Expected, value(Node)) || Node <- Nodes],
    [{ok, _} = db(Node, reclaim) || Node <- Nodes],
    [?assertEqual(Expected, value(Node)) || Node <- Nodes],
    sexton_cluster:converged(Nodes).

empties(Config) ->
    [_, B, _] = Nodes = ?config(nodes, Config),
    ok = table(B, delete, [?K]),
    assert_value(Nodes, not_found),
    ?assertEqual(0, sexton_cluster:converged(Nodes)),
    [?assertMatch({ok, #{scanned := 0}}, db(Node, reclaim)) || Node <- Nodes].

cannot_be_emptied(Config, Crdt) ->
    [A | _] = ?config(nodes, Config),
    ?assertEqual({error, {no_removal_op, Crdt}}, table(A, delete, [?K])).

change(Node, Ops) ->
    on(Node, fun(Db) -> [ok = sexton:apply({Db, t}, ?R, ?K, Op) || Op <- Ops] end).

value(Node) ->
    case table(Node, read, [?K]) of
        {ok, {Value, _}} -> Value;
        {error, Reason} -> Reason
    end.
