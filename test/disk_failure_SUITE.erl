%% A disk that is full, or whose writes, syncs or reads fail.
-module(disk_failure_SUITE).
-compile([export_all, nowarn_export_all]).

-import(sexton_case, [assert_mentions/2]).
-import(sexton_cluster, [
    open/2, close/1, found/2, db/2, db/3, write/3, write/4, delete/2, read/2, fill/3, until_status/2, converged/1,
    reclaimed/1, dir/1
]).
-import(sexton_disk, [break/2, mend/1]).
-import(sexton_nodes, [call/4, until/1]).
-import(sexton_random, [pick/1]).

-include("sexton_disk_suite.hrl").

all() ->
    [
        a_member_fills_up,
        reopening_backs_off_while_reads_go_on,
        a_failed_member_keeps_its_quorums,
        room_for_some_families_only,
        a_lone_member_under_load,
        three_members_under_load,
        a_failed_read_is_not_an_absent_key,
        a_database_that_cannot_reopen_says_why,
        closing_and_opening_on_a_broken_disk,
        a_backup_that_does_not_fit
    ].

a_member_fills_up(Config) ->
    [A, _, C] = Nodes = ?config(nodes, Config),
    found(Nodes, #{}),
    [write(C, Key, 1) || Key <- [kept, deleted]],
    ok = db(C, sync),
    break(C, {full, 0}),
    Reason = refusal(C),
    assert_mentions(["No space left", dir(C), "Free space"], sexton:format_error(Reason)),
    delete(A, deleted),
    ?assertEqual({error, {no_quorum, [C]}}, write(A, missed, 2, #{w => all, timeout => 1000})),
    until_status([A], #{held_by => [C]}),
    ?assertMatch({ok, #{discarded := 0}}, db(A, reclaim)),
    ?assertEqual([{ok, 1}, {ok, 1}, {error, not_found}], [read(C, Key) || Key <- [kept, deleted, refused]]),
    ?assertMatch(#{state := failed}, db(C, status)),
    assert_mentions(["Writes have stopped", "No space left"], db(C, explain)),
    mend(C),
    until_status([C], #{state => ready}),
    ?assertEqual(ok, write(C, resumed, 3, #{w => all, timeout => 30000})),
    reclaimed(Nodes),
    ?assertEqual([#{kept => 1, missed => 2, resumed => 3}], lists:usort([sexton_cluster:rows(N) || N <- Nodes])).

refusal(Node) ->
    {error, {storage, _} = Reason} = write(Node, refused, 0, #{timeout => 30000}),
    Reason.

reopening_backs_off_while_reads_go_on(Config) ->
    [A | _] = ?config(nodes, Config),
    open(A, #{}),
    write(A, k, 1),
    {ok, _} = call(A, sexton, open, [neighbour, #{dir => dir(neighbour), tables => [t]}]),
    Began = erlang:monotonic_time(millisecond),
    break(A, remount),
    assert_mentions(["Input/output error", dir(A)], sexton:format_error(refusal(A))),
    until_reopenings(A, 4, fun() ->
        ?assertEqual({ok, 1}, read(A, k)),
        ?assertEqual(ok, call(A, sexton, put, [{neighbour, t}, <<>>, <<>>, 1]))
    end),
    ?assert(erlang:monotonic_time(millisecond) - Began >= 100 + 200 + 400 + 800),
    ok = call(A, sexton, close, [neighbour]),
    mend(A),
    until_status([A], #{state => ready}),
    write(A, k, 2).

a_failed_member_keeps_its_quorums(Config) ->
    [A, _, C] = Nodes = ?config(nodes, Config),
    found(Nodes, #{tables => #{t => #{versions => #{r => 2, w => 2}}, plain => #{}}}),
    ok = write(C, k, old, #{w => all}),
    break(C, {full, 0}),
    refusal(C),
    write(A, k, new),
    ?assertMatch({error, {no_quorum, _}}, sexton_cluster:read(C, k, #{timeout => 200})),
    Awaits = sexton_cluster:on(C, fun(Db) ->
        ok = sexton:apply_async({Db, t}, ?R, ?K, clear),
        [sexton:await({Db, t}), sexton:await({Db, plain})]
    end),
    ?assertMatch([{error, {storage, _}}, ok], Awaits, "a queued write's error is given once"),
    ?assertMatch({error, {storage, _}}, db(C, await_ready, [200])),
    ?assertEqual({ok, old}, sexton_cluster:read(C, k, #{r => 1})).

until_reopenings(Node, Count, Meanwhile) ->
    Reopen = {sexton_nif, recover, 1},
    [1 = call(Node, erlang, trace_pattern, [Reopen, Order, [call_count]]) || Order <- [true, restart]],
    until(fun() ->
        Meanwhile(),
        call(Node, erlang, trace_info, [Reopen, call_count]) >= {call_count, Count}
    end).

%% Left to itself, RocksDB would flush those past the torn log, and then refuse to open.
room_for_some_families_only(Config) ->
    [A | _] = ?config(nodes, Config),
    open(A, #{}),
    fill(A, lists:seq(1, 10), 100000),
    break(A, large),
    ?assertMatch({error, {storage, _}}, write(A, refused, rand:bytes(100000), #{})),
    until_reopenings(A, 2, fun() -> ok end),
    mend(A),
    until_status([A], #{state => ready}),
    ?assertEqual(10, converged([A])).

a_lone_member_under_load(Config) ->
    [A | _] = ?config(nodes, Config),
    open(A, ?SMALL),
    rounds(sexton_case:quick_or_long(1, 20), [A]).

three_members_under_load(Config) ->
    found(?config(nodes, Config), ?SMALL),
    rounds(sexton_case:quick_or_long(1, 10), ?config(nodes, Config)).

%% With some room left, it may be a flush or a compaction that fails first.
rounds(Count, Nodes) ->
    sexton_random:seed(),
    Kinds = fun() -> [write, sync, remount, large, {full, 0}, {full, rand:uniform(500000)}] end,
    Faults = lists:append([Kinds() || _ <- lists:seq(1, Count)]),
    Model = lists:foldl(fun(Fault, Before) -> round(Fault, Nodes, Before) end, #{}, Faults),
    reclaimed(Nodes),
    [sexton_disk_load:check(Node, Model) || Node <- Nodes].

round(Fault, Nodes, Before) ->
    Victim = pick(Nodes),
    Load = sexton_disk_load:start(Nodes, [{#{timeout => 30000}, durable}], Before),
    sexton_disk_load:await_answers(Load, rand:uniform(500)),
    break(Victim, Fault),
    %% RocksDB frees space as it goes, so rows are added until something fails.
    until(fun() ->
        Ballast = [<<"ballast">>, rand:bytes(8), rand:bytes(30000)],
        case sexton_cluster:on(Victim, fun(Db) -> apply(sexton, put, [{Db, t} | Ballast]) end) of
            {error, {storage, _}} -> true;
            Other -> Other
        end
    end),
    Model = sexton_disk_load:stop(Load),
    ?assertMatch({ok, _}, sexton_cluster:table(Victim, list, [])),
    mend(Victim),
    case pick([wait, wait, all, some]) of
        wait -> ok;
        Loss -> sexton_disk:cut_power([Victim], Loss), open(Victim, ?SMALL)
    end,
    [sexton_cluster:eventually(ok, fun() -> db(Node, sync) end) || Node <- Nodes],
    converged(Nodes),
    sexton_disk_load:check(Victim, Model).

a_failed_read_is_not_an_absent_key(Config) ->
    [A | _] = ?config(nodes, Config),
    open(A, #{}),
    fill(A, lists:seq(1, 1000), 1000),
    close(A),
    open(A, #{}),
    break(A, read),
    ?assertMatch({error, {storage, _}}, read(A, 500)),
    ?assertMatch({error, {storage, _}}, sexton_cluster:table(A, list, [])),
    mend(A),
    until(fun() -> element(1, read(A, 500)) =:= ok end),
    ?assertEqual(1000, converged([A])).

a_database_that_cannot_reopen_says_why(Config) ->
    [A | _] = ?config(nodes, Config),
    open(A, #{}),
    write(A, k, 1),
    ok = file:write_file(filename:join(dir(A), "CURRENT"), "damaged"),
    break(A, write),
    refusal(A),
    until_reopenings(A, 2, fun() -> ok end),
    {error, {corrupt, Why}} = read(A, k),
    assert_mentions(["CURRENT"], Why).

closing_and_opening_on_a_broken_disk(Config) ->
    [A | _] = ?config(nodes, Config),
    Faults = [{full, 0}, {full, 200}, write, sync, read],
    Refuses = fun() -> ?assertMatch({error, {storage, _}}, db(A, open, [sexton_cluster:options(A, #{})])) end,
    [begin break(A, Fault), Refuses(), mend(A) end || Fault <- Faults -- [read]],
    lists:foreach(
        fun(Fault) ->
            open(A, #{}),
            write(A, Fault, 1),
            break(A, Fault),
            close(A),
            %% Closing frees some space.
            break(A, Fault),
            Refuses(),
            mend(A)
        end,
        Faults
    ),
    open(A, #{}),
    ?assertEqual([{ok, 1} || _ <- Faults], [read(A, Fault) || Fault <- Faults]).

a_backup_that_does_not_fit(Config) ->
    [A | _] = ?config(nodes, Config),
    open(A, #{}),
    fill(A, lists:seq(1, 3000), 1000),
    sexton_disk:attach(backup),
    break(backup, {full, 2000000}),
    ?assertMatch({error, {storage, _}}, db(A, backup, [dir(backup)])),
    write(A, k, 1),
    mend(backup),
    ?assertMatch({error, {corrupt, _}}, call(A, sexton, restore, [dir(backup), dir(restored)])).
