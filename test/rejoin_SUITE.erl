%% A member that is away costs the others history, and its return costs traffic, by the keys that changed.
-module(rejoin_SUITE).
-compile([export_all, nowarn_export_all]).

-import(sexton_cluster, [
    found_three/2, open/2, close/1, restart/2, isolate/1, heal/0, shift_clock/2, on/2, db/2, db/3, table/3, table/4,
    write/3, write/4, delete/2, read/2, fill/3, key/1, until_each/3, converged/1, reclaimed/1
]).
-import(sexton_nodes, [until/1]).

-define(NODES, 4).
-include("sexton_cluster_suite.hrl").

-define(KEYS, 1000).
-define(OVERWRITES, 50000).
%% Three times the rows, each of a 16-byte key and a 100-byte value.
-define(BOUND, (3 * ?KEYS * 116)).

all() ->
    [
        a_plain_table_costs_by_the_key,
        a_versioned_table_costs_by_the_key,
        both_sides_of_a_partition_are_condensed,
        so_are_members_in_memory,
        every_kind_of_event_survives_condensing,
        a_snapshot_taken_meanwhile_is_brought_along,
        a_new_member_takes_the_condensed_history,
        a_subscriber_hears_of_the_rejoin,
        a_large_rejoin_enters_in_one_step,
        a_large_rejoin_outlives_a_crash
    ].

a_plain_table_costs_by_the_key(Config) ->
    overwrite_while_away(found_three(Config, #{}), fun(_Node) -> 0 end).

a_versioned_table_costs_by_the_key(Config) ->
    Nodes = found_three(Config, #{tables => #{t => #{versions => #{r => 2}}}}),
    overwrite_while_away(Nodes, fun(Node) ->
        {ok, #{retained_bytes := Stay, reclaimed_bytes := Go}} = on(Node, fun(Db) -> sexton:plan({Db, t}) end),
        Stay + Go
    end).

overwrite_while_away([A, B, C] = Nodes, VersionBytes) ->
    overwrite(A, ?KEYS),
    reclaimed(Nodes),
    sexton_nodes:kill(C),
    [overwrite(Node, ?OVERWRITES div 2) || Node <- [A, B]],
    Deleted = [row(N) || N <- lists:seq(1, 100)],
    converged([A, B]),
    [ok = table(A, delete, [Key]) || Key <- Deleted],
    until_condensed([A, B], C),
    until_each([A, B], true, fun(Node) -> Bytes = VersionBytes(Node), Bytes =< ?BOUND orelse Bytes end),
    restart(B, #{}),
    %% At the default pace, since the rounds' reports are traffic too.
    restart(C, #{sync_interval => 500}),
    until(fun() -> table(C, read, [lists:last(Deleted), #{r => 1}]) =:= {error, not_found} end),
    ?assertEqual(?KEYS - length(Deleted), converged(Nodes)),
    Traffic = sexton_cluster:traffic(C),
    ct:log("The rejoin took ~b bytes", [Traffic]),
    ?assert(Traffic > ?BOUND div 4 andalso Traffic =< ?BOUND, Traffic),
    reclaimed(Nodes),
    [?assertEqual({error, not_found}, table(Node, read, [Key])) || Node <- Nodes, Key <- Deleted].

both_sides_of_a_partition_are_condensed(Config) ->
    overwrite_apart(found_three(Config, #{})).

so_are_members_in_memory(Config) ->
    overwrite_apart(found_three(Config, #{storage => memory})).

overwrite_apart([A, B, C] = Nodes) ->
    Origin = sexton_cluster:origin(C),
    isolate(C),
    [overwrite(Node, 10 * ?KEYS) || Node <- [A, C]],
    [write(Node, Key, Node) || {Node, Key} <- [{A, a}, {C, c}, {A, lost}, {C, beaten}]],
    [shift_clock(Node, ?HOUR) || Node <- [A, C]],
    [delete(Node, Key) || {Node, Key} <- [{C, lost}, {A, beaten}]],
    until_condensed([A, B], C),
    until_condensed([C], A),
    heal(),
    reclaimed(Nodes),
    ?assertEqual({?KEYS + 2, {ok, A}, {ok, C}}, {converged(Nodes), read(C, a), read(A, c)}),
    ?assertEqual(Origin, sexton_cluster:origin(C), "no bootstrap").

every_kind_of_event_survives_condensing(Config) ->
    [A, B, C] = Nodes = found_three(Config, #{}),
    Crdts = sexton_samples:crdts(),
    Change = fun(Node, Keys, Which) ->
        Ops = [{Crdt, sexton_samples:op(Crdt, Which)} || Crdt <- Crdts],
        [ok = table(Node, Crdt, apply, [key(Key), Op, #{w => 2}]) || {Crdt, Op} <- Ops, Key <- Keys]
    end,
    sexton_nodes:kill(C),
    [{ok, _} = db(Node, open_table, [Crdt, #{crdt => Crdt}]) || Node <- [A, B], Crdt <- Crdts],
    Change(A, [hidden, k, z], old),
    ok = write(A, token, 1, #{ttl => ?HOUR}),
    overwrite(A, 5 * ?KEYS),
    until_condensed([A, B], C),
    [ok = table(B, Crdt, delete_range, [key(a), key(z), #{w => 2}]) || Crdt <- Crdts],
    Change(A, [k, z], new),
    ok = table(B, aw_set, apply, [key(z), {rmv, old}]),
    overwrite(B, 5 * ?KEYS),
    until_condensed([A, B], C),
    Tables = fun(Node) -> [table(Node, Crdt, list, []) || Crdt <- Crdts] end,
    Expected = Tables(B),
    restart(C, #{}),
    reclaimed(Nodes),
    [?assertEqual(Expected, Tables(Node)) || Node <- Nodes],
    ?assertMatch({ok, [{<<"k">>, 3, _}, {<<"z">>, 13, _}]}, table(C, pn_counter, list, [])),
    ?assertEqual({ok, 1}, read(C, token)),
    shift_clock(C, ?HOUR),
    ?assertEqual({error, not_found}, read(C, token)).

a_snapshot_taken_meanwhile_is_brought_along(Config) ->
    [A, B, C] = Nodes = found_three(Config, #{tables => #{t => #{versions => #{}}}}),
    sexton_nodes:kill(C),
    overwrite(A, 5 * ?KEYS),
    until_condensed([A, B], C),
    ok = db(A, snapshot, [s]),
    Then = table(A, list, []),
    overwrite(A, 5 * ?KEYS),
    until_condensed([A, B], C, 2),
    restart(C, #{}),
    converged(Nodes),
    isolate(C),
    ?assertEqual(Then, table(C, range, [<<>>, infinity, #{snapshot => s}])).

a_new_member_takes_the_condensed_history(Config) ->
    [A, B, C, D] = ?config(nodes, Config),
    found_three(Config, #{}),
    ok = write(A, doomed, 1, #{w => all}),
    close(C),
    delete(A, doomed),
    overwrite(A, 5 * ?KEYS),
    until_condensed([A, B], C),
    open(D, #{seeds => [A]}),
    ?assertEqual(?KEYS, converged([A, B, D])),
    until_condensed([D], C),
    open(C, #{}),
    reclaimed([A, B, C, D]),
    ?assertEqual(?KEYS, converged([A, B, C, D])).

a_subscriber_hears_of_the_rejoin(Config) ->
    [A, B, C] = found_three(Config, #{}),
    isolate(C),
    overwrite(A, 5 * ?KEYS),
    write(A, last, 1),
    until_condensed([A, B], C),
    Listener = sexton_cluster:idle_subscriber(C),
    heal(),
    until(fun() ->
        {messages, Messages} = sexton_nodes:call(C, erlang, process_info, [Listener, messages]),
        Keys = lists:usort([Key || {sexton, _, #{key := Key, source := remote}} <- Messages]),
        lists:keymember(reset, 3, Messages) orelse length(Keys) =:= ?KEYS + 1
    end).

%%% Above 16 MiB

a_large_rejoin_enters_in_one_step(Config) ->
    [_, _, C] = Nodes = leave_much_behind(Config),
    Step = fun(Db, _) ->
        %% The batch's two keys are at the two ends of the transfer.
        [{ok, {First, _}}, {ok, {Last, _}}] = [sexton:read({Db, t}, ?R, Key, #{timeout => 60000}) || Key <- ends()],
        true = Last >= First,
        ok = sexton:put({Db, t}, ?R, key(own), 1, #{timeout => 60000})
    end,
    Load = sexton_cluster:start_load(C, Step),
    heal(),
    until(fun() -> element(1, read(C, 1)) =:= ok end),
    sexton_cluster:stop_load(Load),
    reclaimed(Nodes),
    ?assertEqual({3003, []}, {converged(Nodes), db(C, strays)}).

a_large_rejoin_outlives_a_crash(Config) ->
    [_, _, C] = Nodes = leave_much_behind(Config),
    Count = fun() -> on(C, fun(Db) -> sexton:fold_all({Db, t}, fun(_, N) -> N + 1 end, 0, #{timeout => 30000}) end) end,
    [
        begin
            heal(),
            until(fun() -> sexton_cluster:traffic(C) > Bytes orelse Count() =:= {ok, 3002} end),
            sexton_nodes:kill(C),
            sexton_cluster:boot(C),
            isolate(C),
            open(C, #{}),
            ?assertMatch({ok, Rows} when Rows =:= 2; Rows =:= 3002, Count())
        end
     || Bytes <- [5000000, 30000000]
    ],
    heal(),
    reclaimed(Nodes),
    ?assertEqual(3002, converged(Nodes)).

leave_much_behind(Config) ->
    [A, B, C] = Nodes = found_three(Config, #{}),
    Batch = fun(N) -> ok = on(A, fun(Db) -> sexton:apply_many([{{Db, t}, ?R, Key, {set, N}} || Key <- ends()]) end) end,
    Batch(1),
    reclaimed(Nodes),
    isolate(C),
    Batch(2),
    [fill(A, lists:seq(1, 3000), 10000) || _ <- [1, 2]],
    converged([A, B]),
    until_each([A, B], true, fun(Node) -> held_bytes(Node, C) < 35000000 end),
    Nodes.

ends() ->
    [<<>>, <<255>>].

row(N) ->
    <<N:128>>.

overwrite(Node, Times) ->
    ok = on(Node, fun(Db) ->
        Put = fun(N) -> sexton:apply_async({Db, t}, ?R, row(1 + N rem ?KEYS), {set, rand:bytes(100)}) end,
        [ok = Put(N) || N <- lists:seq(1, Times)],
        sexton:await({Db, t}, #{timeout => 60000})
    end).

held_bytes(Node, For) ->
    #{members := #{For := #{held_bytes := Bytes}}} = db(Node, status),
    Bytes.

until_condensed(Nodes, For) ->
    until_condensed(Nodes, For, 1).

until_condensed(Nodes, For, VersionsOfEachKey) ->
    converged(Nodes),
    until_each(Nodes, true, fun(Node) ->
        {Records, Bytes} = Held = {map_get(history, db(Node, status)), held_bytes(Node, For)},
        Records =< 3 * ?KEYS andalso Bytes =< VersionsOfEachKey * ?BOUND orelse Held
    end).
