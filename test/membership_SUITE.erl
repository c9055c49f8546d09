%% Members that join, leave, are removed or move.
-module(membership_SUITE).
-compile([export_all, nowarn_export_all]).

-import(sexton_case, [assert_mentions/2]).
-import(sexton_cluster, [
    found/1, found_three/2, open/2, close/1, boot/1, dir/1, isolate/1, heal/0, connect/1, shift_clock/2, db/2, db/3,
    write/3, write/4, delete/2, read/2, rows/1, origin/1, eventually/2, until_status/2, until_read/3, until_members/1,
    converged/1, reclaimed/1
]).
-import(sexton_nodes, [until/2]).

-define(NODES, 4).
-include("sexton_cluster_suite.hrl").

-define(NOTHING_REPLAYED, {ok, #{replayed => 0, set_aside => 0}}).

all() ->
    [
        joining_twice_changes_nothing,
        two_lone_databases_become_a_cluster,
        a_node_with_data_must_say_what_to_do_with_it,
        a_join_may_discard_local_data,
        a_join_needs_a_willing_sponsor,
        a_dead_member_holds_reclamation_until_it_leaves,
        retirement_waits_for_every_member,
        a_member_removed_while_cut_off_brings_nothing_back,
        a_live_member_is_told_of_its_removal,
        a_leaving_member_hands_over_its_writes,
        a_member_that_reaches_no_one_cannot_leave,
        the_last_member_cannot_leave,
        automatic_leave_follows_a_graceful_stop_only,
        a_named_member_may_move_to_another_node,
        a_clock_ten_years_ahead_does_not_beat_a_later_delete
    ].

%%% Joining

joining_twice_changes_nothing(Config) ->
    [A, B, C, _] = ?config(nodes, Config),
    found([A, B]),
    write(A, k, 1),
    open(C, #{}),
    ?assertEqual(?NOTHING_REPLAYED, db(C, join, [A])),
    ?assertEqual({#{k => 1}, [A, B, C]}, {rows(C), db(C, members)}),
    Origin = origin(C),
    until_members([A, B, C]),
    [?assertEqual(?NOTHING_REPLAYED, db(C, join, [Node])) || Node <- [A, B, C]],
    ?assertEqual(Origin, origin(C)),
    %% The storage remembers the group, with no option to say so.
    close(C),
    ?assertEqual({error, {has_members, [A, B]}}, db(C, open, [#{dir => dir(C), cluster => false}])),
    open(C, #{}),
    ?assertEqual(ok, write(C, k, 2, #{w => 3})).

two_lone_databases_become_a_cluster(Config) ->
    [A, B | _] = ?config(nodes, Config),
    [open(Node, #{}) || Node <- [A, B]],
    write(A, k, 1),
    ?assertEqual(?NOTHING_REPLAYED, db(B, join, [A])),
    reclaimed([A, B]),
    close(B),
    delete(A, k),
    ?assertMatch({ok, #{discarded := 0}}, db(A, reclaim)),
    open(B, #{}),
    until_read([A, B], k, {error, not_found}),
    reclaimed([A, B]).

a_node_with_data_must_say_what_to_do_with_it(Config) ->
    [A, B, C] = Nodes = group_and_outsider(Config),
    ?assertEqual({error, has_data}, db(C, join, [A])),
    ?assertEqual({[A, B], [C]}, {db(A, members), db(C, members)}),
    ?assertEqual(#{own => outsider, older => outsider, newer => outsider}, rows(C)),
    ?assertEqual({ok, #{replayed => 2, set_aside => 0}}, db(C, join, [A, #{data => merge}])),
    until_members(Nodes),
    converged(Nodes),
    ?assertEqual(#{own => outsider, older => group, newer => outsider}, rows(B)).

a_join_may_discard_local_data(Config) ->
    [A, _, C] = Nodes = group_and_outsider(Config),
    ?assertEqual(?NOTHING_REPLAYED, db(C, join, [A, #{data => discard}])),
    until_members(Nodes),
    reclaimed(Nodes),
    [?assertEqual({#{older => group, newer => group}, []}, {rows(Node), db(Node, strays)}) || Node <- Nodes].

%% The outsider's write of `older' comes before the group's, and its write of `newer' after.
group_and_outsider(Config) ->
    [A, B, C, _] = ?config(nodes, Config),
    open(C, #{}),
    [write(C, Key, outsider) || Key <- [own, older]],
    found([A, B]),
    [write(A, Key, group) || Key <- [older, newer]],
    shift_clock(C, 1000),
    write(C, newer, outsider),
    [A, B, C].

a_join_needs_a_willing_sponsor(Config) ->
    [A, B, C, _] = ?config(nodes, Config),
    open(A, #{cluster => false}),
    open(B, #{}),
    ?assertEqual({error, cluster_off}, db(B, join, [A])),
    ?assertEqual({error, {unreachable, [C]}}, db(B, join, [C])),
    [?assertEqual({[Node], ok}, {db(Node, members), write(Node, k, 1, #{})}) || Node <- [A, B]].

%%% Removal

a_dead_member_holds_reclamation_until_it_leaves(Config) ->
    Interval = 500,
    [A, B, C] = three_with_a_key(Config, #{reclaim_interval => Interval}),
    sexton_nodes:kill(C),
    delete(A, k),
    ?assertEqual({error, {unreachable, [C]}}, db(A, sync)),
    [?assertMatch({ok, #{discarded := 0}}, db(Node, reclaim)) || Node <- [A, B]],
    [?assertMatch(#{held_by := [C], tombstones := 1}, db(Node, status)) || Node <- [A, B]],
    ?assertEqual(ok, db(B, leave, [C])),
    until(fun() -> [0, 0] =:= [map_get(tombstones, db(Node, status)) || Node <- [A, B]] end, Interval + 3000),
    until_members([A, B]),
    ?assertEqual({error, not_a_member}, db(A, leave, [C])).

retirement_waits_for_every_member(Config) ->
    [A, B, C] = Nodes = three_with_a_key(Config, #{}),
    %% Each opening that writes leaves a dead epoch behind.
    [begin close(B), open(B, #{}), write(B, k, N) end || N <- [2, 3, 4]],
    reclaimed(Nodes),
    isolate(C),
    ?assertEqual({error, {unreachable, [C]}}, db(A, retire)),
    until_status(Nodes, #{epochs => 6}),
    heal(),
    until_status([A], #{held_by => []}),
    ?assertEqual({ok, #{retired => 3}}, db(A, retire)),
    until_status(Nodes, #{epochs => 3}),
    ok = write(C, c, 1, #{w => all}),
    [?assertEqual(#{k => 4, c => 1}, rows(Node)) || Node <- Nodes].

a_member_removed_while_cut_off_brings_nothing_back(Config) ->
    [A, B, C] = Nodes = three_with_a_key(Config, #{}),
    isolate(C),
    ok = db(A, leave, [C]),
    delete(A, k),
    reclaimed([A, B]),
    ?assertEqual({ok, 1}, read(C, k)),
    heal(),
    assert_removed(C),
    close(C),
    open(C, #{members => Nodes}),
    assert_removed(C),
    ?assertEqual([A, B], db(A, members)),
    ?assertEqual(?NOTHING_REPLAYED, db(C, join, [B])),
    until_members(Nodes),
    reclaimed(Nodes),
    [?assertEqual(#{}, rows(Node)) || Node <- Nodes].

a_live_member_is_told_of_its_removal(Config) ->
    [A, B, C] = three_with_a_key(Config, #{}),
    ok = db(A, leave, [C]),
    assert_removed(C),
    until_members([A, B]),
    ?assertEqual(ok, write(A, k, 2, #{w => all})).

assert_removed(Node) ->
    until_status([Node], #{state => removed, stability => {error, unservable}}),
    [?assertEqual({error, removed}, Result) || Result <- [read(Node, k), rows(Node), write(Node, k, 2, #{})]],
    assert_mentions(["removed", "sexton:join("], db(Node, explain)).

%%% Leaving

a_leaving_member_hands_over_its_writes(Config) ->
    [A, B, C] = three_with_a_key(Config, #{}),
    isolate(C),
    sexton_cluster:fill(C, lists:seq(1, 2000), 1000),
    heal(),
    ?assertEqual(ok, db(C, leave, [C])),
    ?assertMatch(#{state := removed}, db(C, status)),
    sexton_cluster:wipe(C),
    until_members([A, B]),
    ?assertEqual(2001, converged([A, B])).

a_member_that_reaches_no_one_cannot_leave(Config) ->
    [A, B, C] = Nodes = three_with_a_key(Config, #{}),
    isolate(C),
    ?assertEqual({error, {unreachable, [A, B]}}, db(C, leave, [C])),
    write(C, k, 2),
    heal(),
    until_read(Nodes, k, {ok, 2}),
    until_members(Nodes).

the_last_member_cannot_leave(Config) ->
    [A, B, C] = three_with_a_key(Config, #{automatic_leave => true}),
    [ok = db(Node, leave, [Node]) || Node <- [C, B]],
    until_members([A]),
    ?assertEqual({error, last_member}, db(A, leave, [A])),
    close(A),
    open(A, #{}),
    ?assertEqual({ok, 1}, read(A, k)).

automatic_leave_follows_a_graceful_stop_only(Config) ->
    Options = #{automatic_leave => true},
    [A, B, C] = Nodes = three_with_a_key(Config, Options),
    Origin = origin(C),
    Restart = fun() -> boot(C), open(C, Options#{members => Nodes}), ok = db(C, await_ready, [30000]) end,
    sexton_nodes:kill(C),
    Restart(),
    ?assertEqual({Origin, Nodes}, {origin(C), db(A, members)}),
    write(C, last_words, 1),
    sexton_nodes:stop(C),
    until_members([A, B]),
    delete(A, k),
    reclaimed([A, B]),
    Restart(),
    until_members(Nodes),
    ?assertNotEqual(Origin, origin(C)),
    [?assertEqual(#{last_words => 1}, rows(Node)) || Node <- Nodes].

%%% Addresses and clocks

a_named_member_may_move_to_another_node(Config) ->
    [A, B, C, D] = ?config(nodes, Config),
    Names = [one, three, two],
    connect([A, B, C]),
    [open(Node, #{member_name => Name, members => Names}) || {Node, Name} <- [{A, one}, {B, two}, {C, three}]],
    ok = write(C, k, 1, #{w => all}),
    reclaimed([A, B, C]),
    Origin = origin(C),
    close(C),
    delete(A, k),
    until_status([A], #{held_by => [three]}),
    ok = file:rename(dir(C), dir(D)),
    open(D, #{member_name => three, members => Names}),
    ok = write(D, moved, 1, #{w => all}),
    reclaimed([A, B, D]),
    ?assertEqual({Origin, #{moved => 1}}, {origin(D), rows(D)}),
    [?assertEqual(Names, db(Node, members)) || Node <- [A, B, D]],
    ?assertMatch(#{members := #{three := #{address := D}}}, db(A, status)).

a_clock_ten_years_ahead_does_not_beat_a_later_delete(Config) ->
    [A, _, C] = Nodes = three_with_a_key(Config, #{}),
    Years = fun() -> #{members := #{C := #{clock_skew := Skew}}} = db(A, status), round(Skew / ?YEAR) end,
    shift_clock(C, 10 * ?YEAR),
    ok = write(C, k, future, #{w => all}),
    eventually(10, Years),
    assert_mentions(["10.0 years ahead"], db(A, explain)),
    shift_clock(C, 0),
    delete(A, k),
    reclaimed(Nodes),
    [?assertEqual({error, not_found}, read(Node, k)) || Node <- Nodes],
    eventually(0, Years).

three_with_a_key(Config, Options) ->
    [A | _] = Nodes = found_three(Config, Options),
    write(A, k, 1),
    reclaimed(Nodes),
    Nodes.
