%% History that the group lacks: strays, divergence, and backups beside live members.
-module(membership_strays_SUITE).
-compile([export_all, nowarn_export_all]).

-import(sexton_case, [assert_mentions/2]).
-import(sexton_cluster, [
    found/2, open/2, close/1, wipe/1, dir/1, db/2, db/3, write/3, write/4, delete/2, rows/1, key/1, until_status/2,
    until_read/3, until_members/1, reclaimed/1, rounds_pass/2, remove_unawares/2, table/4
]).

-include("sexton_cluster_suite.hrl").

all() ->
    [
        a_write_that_a_reclaimed_delete_may_have_beaten_is_set_aside,
        safe_strays_are_issued_again,
        strays_are_listed_and_adopted_oldest_first,
        a_diverged_node_waits_to_be_merged,
        a_diverged_node_may_give_up_its_history,
        a_backup_catches_up_beside_live_members,
        a_restore_turns_back_time
    ].

%%% Strays

a_write_that_a_reclaimed_delete_may_have_beaten_is_set_aside(Config) ->
    [A, _, C] = Nodes = ?config(nodes, Config),
    found(Nodes, #{}),
    remove_unawares(Nodes, fun() ->
        [write(C, Key, stray) || Key <- [wanted, unwanted]],
        %% The deletes must be later, also where the clock is too coarse to tell.
        sexton_cluster:shift_clock(A, 1000),
        [delete(A, Key) || Key <- [wanted, unwanted]]
    end),
    ?assertEqual({error, has_data}, db(C, join, [A])),
    ?assertEqual({ok, #{replayed => 0, set_aside => 2}}, db(C, join, [A, #{data => merge}])),
    reclaimed(Nodes),
    [?assertEqual(#{}, rows(Node)) || Node <- Nodes],
    close(C),
    open(C, #{}),
    ?assertMatch(#{strays := 2}, db(C, status)),
    assert_mentions(["2 writes set aside", "adopt_strays"], db(C, explain)),
    #{<<"wanted">> := Wanted, <<"unwanted">> := Unwanted} =
        maps:from_list([
            {Key, Id} || #{id := Id, table := t, realm := ?R, key := Key, op := {set, stray}} <- db(C, strays)
        ]),
    ok = db(C, discard_strays, [[Unwanted]]),
    ?assertMatch([#{id := Wanted}], db(C, strays)),
    ok = db(C, adopt_strays, [[Wanted]]),
    ?assertEqual([], db(C, strays)),
    reclaimed(Nodes),
    [?assertEqual(#{wanted => stray}, rows(Node)) || Node <- Nodes].

safe_strays_are_issued_again(Config) ->
    [A, _, C] = Nodes = ?config(nodes, Config),
    found(Nodes, #{tables => #{t => #{}, s => #{crdt => aw_set}}}),
    Edit = fun(Node, Op) -> ok = table(Node, s, apply, [key(s), Op]) end,
    Assert = fun(Set) ->
        reclaimed(Nodes),
        [?assertMatch({ok, {Set, _}}, table(Node, s, read, [key(s)])) || Node <- Nodes]
    end,
    Edit(A, {add, old}),
    write(A, doomed, 1),
    reclaimed(Nodes),
    remove_unawares(Nodes, fun() -> write(C, k, 1), delete(C, doomed), Edit(C, {add, new}), Edit(C, {rmv, old}) end),
    ?assertEqual({ok, #{replayed => 3, set_aside => 1}}, db(C, join, [A, #{data => merge}])),
    ?assertMatch([#{table := s, op := {rmv, old}}], db(C, strays)),
    Assert([new, old]),
    ?assertEqual(#{k => 1}, rows(A)),
    ok = db(C, adopt_strays, [all]),
    Assert([new]).

strays_are_listed_and_adopted_oldest_first(Config) ->
    [A, _, C] = Nodes = ?config(nodes, Config),
    found(Nodes, #{tables => #{t => #{}, s => #{crdt => aw_set}}}),
    Edit = fun(Op) -> ok = table(C, s, apply, [key(s), Op]) end,
    remove_unawares(Nodes, fun() ->
        %% Each opening is an epoch, and their ids are in no order.
        [begin Edit(Op), close(C), open(C, #{}) end || N <- lists:seq(1, 3), Op <- [{add, N}, {rmv, N}]],
        Edit({add, kept}),
        %% More than go in one request.
        [Edit({Op, N}) || N <- lists:seq(1, 301), Op <- [add, rmv]],
        Edit({rmv, other})
    end),
    {ok, _} = db(C, join, [A, #{data => merge}]),
    Strays = db(C, strays),
    Times = [Hlc || #{hlc := Hlc} <- Strays],
    ?assertMatch([_, _, _ | _], Times),
    ?assertEqual(lists:sort(Times), Times),
    ok = db(C, adopt_strays, [lists:reverse([Id || #{id := Id} <- Strays])]),
    ?assertMatch({ok, {[kept], _}}, table(C, s, read, [key(s)])).

%%% Divergence

a_diverged_node_waits_to_be_merged(Config) ->
    resolve_divergence(Config, merge, #{group => 2, outsider => 2}).

a_diverged_node_may_give_up_its_history(Config) ->
    resolve_divergence(Config, discard, #{group => 2}).

resolve_divergence(Config, Data, Expected) ->
    [A, B, C] = Nodes = ?config(nodes, Config),
    found([A, B], #{}),
    write(A, group, 1),
    open(C, #{}),
    write(C, outsider, 1),
    reclaimed([C]),
    close(C),
    open(C, #{seeds => [A]}),
    until_status([A], #{stability => {error, {diverged, C}}}),
    until_status([C], #{stability => {error, {diverged, A}}}),
    assert_mentions([A, "sexton:join(", "merge"], db(C, explain)),
    ok = write(A, group, 2, #{w => all}),
    write(C, outsider, 2),
    ?assertEqual({#{group => 2}, #{outsider => 2}}, {rows(A), rows(C)}),
    ?assertMatch({ok, #{set_aside := 0}}, db(C, join, [A, #{data => Data}])),
    until_members(Nodes),
    delete(A, other),
    reclaimed(Nodes),
    [?assertEqual(Expected, rows(Node)) || Node <- Nodes].

%%% Backups

a_backup_catches_up_beside_live_members(Config) ->
    [_, _, C] = Nodes = back_up_then_change(Config),
    wipe(C),
    open(C, #{dir => dir(backup)}),
    until_read([C], later, {ok, 1}),
    until_members(Nodes),
    reclaimed(Nodes),
    [?assertEqual(#{kept => 1, later => 1}, rows(Node)) || Node <- Nodes].

a_restore_turns_back_time(Config) ->
    [A, B, C] = Nodes = back_up_then_change(Config),
    wipe(C),
    ok = sexton_nodes:call(C, sexton, restore, [dir(backup), dir(C)]),
    open(C, #{members => Nodes}),
    %% The old members seek it all this time.
    rounds_pass({A, B}, 1000),
    Then = #{kept => 1, doomed => 1},
    ?assertEqual({[C], Then}, {db(C, members), rows(C)}),
    ?assertEqual(#{kept => 1, later => 1}, rows(A)),
    ?assertEqual({error, has_data}, db(A, join, [C])),
    [?assertMatch({ok, _}, db(Node, join, [C, #{data => discard}])) || Node <- [A, B]],
    until_members(Nodes),
    reclaimed(Nodes),
    [?assertEqual(Then, rows(Node)) || Node <- Nodes].

back_up_then_change(Config) ->
    [A, _, C] = Nodes = ?config(nodes, Config),
    found(Nodes, #{}),
    [ok = write(A, Key, 1, #{w => all}) || Key <- [kept, doomed]],
    ok = db(C, backup, [dir(backup)]),
    write(A, later, 1),
    delete(A, doomed),
    reclaimed(Nodes),
    Nodes.
