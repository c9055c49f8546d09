%% Nodes that enter by a snapshot: new ones, and those with a wiped, restored or copied disk.
-module(membership_bootstrap_SUITE).
-compile([export_all, nowarn_export_all]).

-import(sexton_case, [assert_mentions/2]).
-import(sexton_cluster, [
    found/1, found_three/2, open/2, close/1, wipe/1, boot/1, dir/1, isolate/1, heal/0, on/2, db/2, db/3, write/3,
    write/4, delete/2, rows/1, fill/3, key/1, origin/1, until_status/2, until_read/3, until_members/1, converged/1,
    reclaimed/1, table/3, table/4
]).
-import(sexton_files, [copy_dir/2]).

-define(NODES, 4).
-include("sexton_cluster_suite.hrl").

%% Of 1 KB each: over a hundred frames.
-define(ROWS, 25000).

all() ->
    [
        a_new_node_joins_members_under_load,
        a_seeded_node_serves_nothing_until_it_has_a_seat,
        a_first_write_sorts_after_the_snapshot,
        a_restored_disk_loses_what_was_deleted,
        a_copied_disk_gets_its_own_origin,
        a_copy_under_the_same_name_displaces_no_one,
        a_member_is_wiped_fifty_times,
        a_restarted_memory_database_takes_a_new_origin,
        the_joiner_crashes_midway,
        the_sponsor_crashes_midway_and_returns,
        the_sponsor_dies_midway
    ].

%%% New nodes

a_new_node_joins_members_under_load(Config) ->
    [A, B, C, D] = Nodes = ?config(nodes, Config),
    found([A, B, C]),
    fill(A, lists:seq(1, ?ROWS), 100),
    Step = fun(Db, N) -> ok = sexton:put({Db, t}, ?R, key(-N), N), ok = sexton:delete({Db, t}, ?R, key(N)) end,
    Loads = [sexton_cluster:start_load(Node, Step) || Node <- [A, B]],
    open(D, #{seeds => [A]}),
    ok = db(D, await_ready, [30000]),
    Steps = lists:max([sexton_cluster:stop_load(Load) || Load <- Loads]),
    until_members(Nodes),
    reclaimed(Nodes),
    ?assertEqual(max(?ROWS, Steps), converged(Nodes)).

a_seeded_node_serves_nothing_until_it_has_a_seat(Config) ->
    [A, B, C, _] = ?config(nodes, Config),
    open(C, #{seeds => [A]}),
    ?assertMatch(#{state := bootstrapping, stability := {error, unservable}}, db(C, status)),
    ?assertEqual({error, bootstrapping}, write(C, refused, 1, #{timeout => 50})),
    ?assertEqual({error, bootstrapping}, table(C, read, [key(k), #{timeout => 50}])),
    assert_mentions(["Bootstrapping", "seeds"], db(C, explain)),
    [open(Node, #{members => [A, B]}) || Node <- [A, B]],
    ?assertEqual(ok, write(C, waited, 1, #{timeout => 30000})),
    until_members([A, B, C]),
    converged([A, B, C]),
    ?assertEqual(#{waited => 1}, rows(A)).

a_first_write_sorts_after_the_snapshot(Config) ->
    [A, B, C, _] = ?config(nodes, Config),
    found([A, B]),
    sexton_cluster:shift_clock(A, 24 * ?HOUR),
    write(A, k, old),
    Hlc = fun(Db) -> {ok, {_, At}} = sexton:read({Db, t}, ?R, key(k)), At end,
    Old = on(A, Hlc),
    sexton_cluster:shift_clock(A, 0),
    %% With no history left, the snapshot is all that can tell the joiner the time.
    reclaimed([A, B]),
    open(C, #{seeds => [B]}),
    ok = write(C, k, new, #{timeout => 30000}),
    ?assert(on(C, Hlc) > Old),
    until_read([A, B, C], k, {ok, new}).

%%% Disks

a_restored_disk_loses_what_was_deleted(Config) ->
    [A, _, C] = Nodes = found_three(Config, #{}),
    [ok = write(C, Key, 1, #{w => all}) || Key <- [k, kept]],
    Origin = origin(C),
    close(C),
    copy_dir(dir(C), dir(old)),
    delete(A, k),
    open(C, #{}),
    reclaimed(Nodes),
    wipe(C),
    copy_dir(dir(old), dir(C)),
    open(C, #{members => Nodes}),
    until_read([C], k, {error, not_found}),
    until_members(Nodes),
    reclaimed(Nodes),
    ?assertNotEqual(Origin, origin(C)),
    [?assertEqual({#{kept => 1}, []}, {rows(Node), db(Node, strays)}) || Node <- Nodes].

a_copied_disk_gets_its_own_origin(Config) ->
    run_a_copy(Config, fun(_Original) -> #{} end).

a_copy_under_the_same_name_displaces_no_one(Config) ->
    run_a_copy(Config, fun(Original) -> #{member_name => Original} end).

run_a_copy(Config, Naming) ->
    [_, B, _, D] = Nodes = ?config(nodes, Config),
    found_three(Config, #{tables => #{t => #{}, n => #{crdt => pn_counter}}}),
    Count = fun(Node, Amount) -> ok = table(Node, n, counter_inc, [key(n), Amount]) end,
    Count(B, 1),
    Origin = origin(B),
    close(B),
    copy_dir(dir(B), dir(D)),
    %% Both write before either can know of the other. Events that shared an id would be taken only once.
    [isolate(Node) || Node <- [B, D]],
    open(B, #{}),
    open(D, Naming(B)),
    [begin write(Node, Key, 1), Count(Node, Amount) end || {Node, Key, Amount} <- [{B, b, 10}, {D, d, 100}]],
    %% A copy that is heard while its original is not passes for a disk that has moved, and keeps the origin.
    sexton_cluster:heal([B]),
    sexton_nodes:until(fun() -> db(B, sync) =:= ok end),
    heal(),
    until_members(Nodes),
    reclaimed(Nodes),
    ?assertEqual(Origin, origin(B)),
    ?assertEqual(4, length(lists:usort([origin(Node) || Node <- Nodes]))),
    [?assertEqual(#{b => 1, d => 1}, rows(Node)) || Node <- Nodes],
    %% An increment that cannot be proved unsent is set aside. Either way it counts once.
    ok = db(D, adopt_strays, [all]),
    reclaimed(Nodes),
    [?assertMatch({ok, {111, _}}, table(Node, n, read, [key(n)])) || Node <- Nodes].

a_member_is_wiped_fifty_times(Config) ->
    [A, _, C] = Nodes = found_three(Config, #{}),
    #{epochs := Epochs} = db(A, status),
    lists:foreach(
        fun(N) ->
            wipe(C),
            open(C, #{members => Nodes}),
            write(C, N, N),
            until_read([A], N, {ok, N})
        end,
        lists:seq(1, 50)
    ),
    until_members(Nodes),
    ?assertEqual(50, converged(Nodes)),
    until_status(Nodes, #{epochs => Epochs, strays => 0, history => 0}).

a_restarted_memory_database_takes_a_new_origin(Config) ->
    [A, _, C] = Nodes = found_three(Config, #{storage => memory}),
    [ok = write(C, Key, 1, #{w => all}) || Key <- [k, kept]],
    Origin = origin(C),
    sexton_nodes:kill(C),
    delete(A, k),
    boot(C),
    open(C, #{storage => memory, members => Nodes}),
    write(C, fresh, 1),
    until_read(Nodes, fresh, {ok, 1}),
    until_members(Nodes),
    reclaimed(Nodes),
    ?assertNotEqual(Origin, origin(C)),
    [?assertEqual({#{kept => 1, fresh => 1}, false}, {rows(Node), filelib:is_dir(dir(Node))}) || Node <- Nodes].

%%% Crashes

the_joiner_crashes_midway(Config) ->
    [A, B, _, D] = Nodes = ?config(nodes, Config),
    stop_midway(Config, [A]),
    %% These rows are in the part that the joiner has staged.
    fill(B, [1, 10, 100, 1000], clear),
    until_status([A], #{tombstones => 4}),
    ?assertEqual({error, {unconfirmed, [D]}}, db(A, reclaim)),
    sexton_nodes:kill(D),
    boot(D),
    open(D, #{seeds => [A]}),
    assert_joined(Nodes, ?ROWS - 4).

the_sponsor_crashes_midway_and_returns(Config) ->
    [A | _] = Nodes = ?config(nodes, Config),
    stop_midway(Config, [A]),
    delete(A, 1),
    sexton_nodes:kill(A),
    boot(A),
    open(A, #{}),
    heal(),
    assert_joined(Nodes, ?ROWS - 1).

the_sponsor_dies_midway(Config) ->
    [A, B, _, D] = Nodes = ?config(nodes, Config),
    Sponsor = stop_midway(Config, [A, B]),
    sexton_nodes:kill(Sponsor),
    heal(),
    ok = db(D, await_ready, [30000]),
    ok = db(D, leave, [Sponsor]),
    assert_joined(Nodes -- [Sponsor], ?ROWS).

%% Cuts the fourth node off once it has part of a snapshot, and returns its sponsor.
stop_midway(Config, Seeds) ->
    [A | _] = Members = found_three(Config, #{}),
    D = lists:last(?config(nodes, Config)),
    fill(A, lists:seq(1, ?ROWS), 1000),
    reclaimed(Members),
    Options = sexton_cluster:options(D, #{seeds => Seeds}),
    on(D, fun(Db) ->
        {ok, _} = sexton:open(Db, Options),
        sexton_cluster:cut_off([await_first_rows(Db) | Members])
    end),
    #{state := bootstrapping, bootstrap := #{sponsor := Sponsor, rows := Rows, bytes := Bytes}} = db(D, status),
    ?assert(Rows < ?ROWS andalso Bytes > Rows * 1000),
    assert_mentions(["Bootstrapping from", Sponsor], db(D, explain)),
    Sponsor.

%% With no pause between polls, or the whole snapshot might pass in one.
await_first_rows(Db) ->
    case sexton:status(Db) of
        #{bootstrap := #{rows := 0}} -> await_first_rows(Db);
        #{bootstrap := #{sponsor := Sponsor}} -> Sponsor
    end.

assert_joined(Nodes, Rows) ->
    until_members(Nodes),
    reclaimed(Nodes),
    ?assertEqual(Rows, converged(Nodes)).
