%% Reads and writes of last-writer-wins tables, on one node.
-module(data_SUITE).
-compile([export_all, nowarn_export_all]).

-import(sexton_case, [
    table/1, table/2, table/3, value/2, pairs/1, key/1, each_key/3, status/1, while_suspended/1, in_background/1,
    result/1
]).
-import(sexton_nodes, [until/1]).
-import(sexton_random, [pick/1]).

-include("sexton_case_suite.hrl").

all() ->
    [
        {group, disk},
        {group, memory},
        batch_limit,
        malformed_arguments,
        call_options_are_checked,
        write_quorums,
        a_timeout_leaves_no_message,
        async_blocks_while_the_queue_is_full,
        more_data_than_the_memory_budget
    ].

groups() ->
    sexton_case:on_both_storages([
        put_read_delete,
        values_are_any_term,
        realms_and_tables_are_separate,
        keys_sort_bytewise,
        range_bounds,
        ranges_pass_a_thousand_rows,
        folds_are_complete_and_ordered,
        folds_may_delete,
        an_abandoned_fold_holds_nothing,
        a_listed_value_holds_little_else,
        size_limits,
        apply_many_in_order,
        apply_many_is_refused_whole,
        apply_many_is_atomic_for_readers,
        concurrent_writers_read_their_writes,
        await_covers_earlier_writes,
        await_gives_the_callers_own_error,
        queued_writes_stand_or_fall_one_by_one,
        caller_timestamps_order_the_cell,
        the_clock_absorbs_caller_timestamps,
        caller_timestamps_cannot_undo_a_reclaimed_delete,
        behaves_as_a_map
    ]).

%%% Cells

put_read_delete(Config) ->
    T = table(Config, ?LWW),
    ?assertEqual({error, not_found}, sexton:read(T, ?R, ?K)),
    Before = sexton:tick(T),
    ok = sexton:put(T, ?R, ?K, first),
    {ok, {first, First}} = sexton:read(T, ?R, ?K),
    ok = sexton:apply(T, ?R, ?K, {set, second}),
    {ok, {second, Second}} = sexton:read(T, ?R, ?K, #{}),
    ?assert(Before < First andalso First < Second andalso Second < sexton:tick(T)),
    ?assertEqual({ok, [{?K, second, Second}]}, sexton:list(T, ?R)),
    ?assertEqual([ok, ok], [sexton:delete(T, ?R, ?K), sexton:delete(T, ?R, ?K)]),
    ?assertEqual({not_found, {ok, []}}, {value(T, ?K), sexton:list(T, ?R)}),
    ok = sexton:put(T, ?R, ?K, revived),
    ?assertEqual(revived, value(T, ?K)).

values_are_any_term(Config) ->
    T = table(Config, ?LWW),
    Values = [
        undefined, nil, <<>>, <<0>>, <<5:3>>, term_to_binary(looks_encoded), {<<"wrapped">>}, [], [a | b], "é", 1.0,
        -(1 bsl 200), self(), make_ref(), fun lists:sort/1, maps:from_keys(lists:seq(1, 5000), x), rand:bytes(?MIB)
    ],
    each_key(T, length(Values), fun(N) -> {set, lists:nth(N, Values)} end),
    Expected = [{key(N), Value} || {N, Value} <- lists:enumerate(Values)],
    ?assertEqual(Expected, pairs(sexton:list(T, ?R))),
    %% The second read comes from the cache.
    [?assertEqual(Value, value(T, Key)) || {Key, Value} <- Expected, _ <- [1, 2]].

realms_and_tables_are_separate(Config) ->
    T = table(Config, ?LWW),
    {ok, Neighbour} = sexton:open_table(db, neighbour, #{}),
    Realms = [<<>>, <<1>>, <<"a">>, <<"a", 1>>, <<"ab">>, <<255>>],
    Keys = [<<>>, <<0>>, <<"b">>, <<"b", 0, "c">>, <<255>>],
    Cells = [{Realm, Key} || Realm <- Realms, Key <- Keys],
    ok = sexton:apply_many([{X, Realm, Key, {set, {Realm, Key}}} || X <- [T, Neighbour], {Realm, Key} <- Cells]),
    ok = sexton:apply_many([{Neighbour, Realm, Key, clear} || {Realm, Key} <- Cells]),
    [?assertEqual([{Key, {Realm, Key}} || Key <- Keys], pairs(sexton:list(T, Realm))) || Realm <- Realms],
    Unfold = fun({Folded, Cell, _}, Acc) -> Acc ++ [Cell = sexton:unfold_key(Folded)] end,
    [?assertEqual({ok, Cells}, sexton:fold_all(T, Unfold, [], #{limit => Page})) || Page <- [1, 4, 1000]],
    ?assertEqual({ok, []}, sexton:fold_all(Neighbour, Unfold, [], #{})).

size_limits(Config) ->
    T = table(Config, ?LWW),
    [Longest, TooLong] = [binary:copy(<<"k">>, Size) || Size <- [16384, 16385]],
    Largest = binary:copy(<<"0123456789abcdef">>, ?MIB),
    ok = sexton:put(T, Longest, Longest, Largest, #{timeout => infinity}),
    ?assertMatch({ok, {Largest, _}}, sexton:read(T, Longest, Longest)),
    ?assertEqual({error, {too_large, realm, 16384}}, sexton:put(T, TooLong, ?K, 1)),
    ?assertEqual({error, {too_large, key, 16384}}, sexton:put(T, ?R, TooLong, 1)),
    ?assertEqual({error, {too_large, key, 16384}}, sexton:apply_async(T, ?R, TooLong, clear)),
    ?assertEqual({error, {too_large, key, 16384}}, sexton:read(T, ?R, TooLong)),
    ?assertEqual({error, {too_large, value, 16 * ?MIB}}, sexton:put(T, ?R, ?K, <<Largest/binary, 0>>)),
    ?assertEqual({error, {too_large, value, 16 * ?MIB}}, sexton:put(T, ?R, ?K, {Largest})),
    ?assertEqual({ok, []}, sexton:list(T, ?R)),
    %% A page's resume key is longer than the key that it follows.
    ok = sexton:put(T, Longest, <<"l">>, 1),
    Count = fun(_, N) -> N + 1 end,
    ?assertEqual({ok, 2}, sexton:fold(T, Longest, <<>>, infinity, Count, 0, #{limit => 1})),
    ?assertEqual({ok, 2}, sexton:fold_all(T, Count, 0, #{limit => 1})).

batch_limit(Config) ->
    T = table(Config, ?LWW),
    Value = binary:copy(<<"v">>, ?MIB),
    Writes = [{T, ?R, key(N), {set, Value}} || N <- lists:seq(1, 257)],
    ?assertEqual({error, {too_large, batch, 256 * ?MIB}}, sexton:apply_many(Writes)),
    ?assertEqual({ok, []}, sexton:list(T, ?R)).

malformed_arguments(Config) ->
    T = table(Config, ?LWW),
    Keep = fun(_, Acc) -> Acc end,
    Calls = [
        fun sexton:read/3,
        fun sexton:delete/3,
        fun sexton:await/3,
        fun sexton:explain/3,
        fun(X, Realm, Key) -> sexton:put(X, Realm, Key, 1) end,
        fun(X, Realm, Key) -> sexton:reconcile(X, Realm, Key, 1) end,
        fun(X, Realm, Key) -> sexton:apply_async(X, Realm, Key, clear) end,
        fun(X, Realm, Key) -> sexton:apply_many([{T, ?R, ?K, {set, 1}}, {X, Realm, Key, clear}]) end,
        fun(X, Realm, Key) -> sexton:range(X, Realm, Key, infinity, #{}) end,
        fun(X, Realm, Key) -> sexton:fold(X, Realm, Key, infinity, Keep, 0) end
    ],
    Faults = [
        {"table", [users, ?R, ?K]}, {"realm", [T, "realm", ?K]}, {"realm", [T, all, ?K]}, {"NUL", [T, <<"a", 0>>, ?K]},
        {"key", [T, ?R, key]}, {"key", [T, ?R, [?K]]}, {"key", [T, ?R, <<1:7>>]}
    ],
    [?assertBadarg(Cause, apply(Call, Args)) || Call <- Calls, {Cause, Args} <- Faults],
    [?assertBadarg("operation", sexton:apply(T, ?R, ?K, Op)) || Op <- [frob, {set, -1, v}, {clear, now}, {batch, x}]],
    [?assertBadarg("list", sexton:apply_many(Writes)) || Writes <- [#{}, [{T, ?R, ?K}], [{T, ?R, ?K, clear} | x]]],
    ?assertBadarg("bound", sexton:range(T, ?R, <<>>, last, #{})),
    ?assertBadarg("function", sexton:fold_all(T, fun(_) -> ok end, 0, #{})),
    ?assertBadarg("options", sexton:put(T, ?R, ?K, 1, 5000)),
    ?assertBadarg("key", sexton:unfold_key(<<"no realm">>)),
    ?assertEqual({error, idle}, sexton:stability_point(db)).

call_options_are_checked(Config) ->
    T = table(Config, ?LWW),
    Writes = [
        {put, [T, ?R, ?K, 1]}, {delete, [T, ?R, ?K]}, {apply, [T, ?R, ?K, clear]}, {apply_many, [[]]},
        {apply_many, [[{T, ?R, ?K, clear}]]}, {apply_async, [T, ?R, ?K, clear]}, {reconcile, [T, ?R, ?K, 1]},
        {counter_inc, [table(g_counter), ?R, ?K, 1]}, {apply_batch, [table(g_set), ?R, ?K, [{add, a}]]},
        {map_update, [table(aw_map), ?R, ?K, #{put => #{a => 1}}]}
    ],
    Reads = [{read, [T, ?R, ?K]}, {range, [T, ?R, <<>>, infinity]}, {fold_all, [T, fun(_, Acc) -> Acc end, 0]}],
    Check = fun(Calls, Options, Expected) ->
        [?assertEqual({F, Expected}, {F, apply(sexton, F, Args ++ [Options])}) || {F, Args} <- Calls]
    end,
    Check(Writes ++ Reads, #{timeuot => 1}, {error, {unknown_option, timeuot}}),
    Check(Writes ++ Reads, [{timeout, -1}], {error, {bad_option, timeout, -1}}),
    Check(Writes, #{w => 0}, {error, {bad_option, w, 0}}),
    Check(tl(Reads), #{limit => many}, {error, {bad_option, limit, many}}),
    ?assertEqual({error, idle}, sexton:stability_point(db)),
    [Check(Writes, [{w, W}, {timeout, infinity}], ok) || W <- [1, quorum, all]].

write_quorums(Config) ->
    T = table(Config, ?LWW, #{member_name => a, members => [a, b, c]}),
    [
        begin
            ?assertEqual({error, {no_quorum, [b, c]}}, sexton:put(T, ?R, ?K, W, #{w => W, timeout => 20})),
            ?assertEqual(W, value(T, ?K))
        end
     || W <- [2, quorum, all, 4]
    ].

a_timeout_leaves_no_message(Config) ->
    T = table(Config, ?LWW),
    ?assertEqual({error, timeout}, while_suspended(fun() -> sexton:put(T, ?R, ?K, 1, #{timeout => 10}) end)),
    ok = sexton:await(T),
    ?assertEqual({messages, []}, process_info(self(), messages)).

%%% Ranges and folds

keys_sort_bytewise(Config) ->
    Bytes = [0, 1, $a, 255],
    Keys = lists:sort([<<>>] ++ [<<A>> || A <- Bytes] ++ [<<A, B>> || A <- Bytes, B <- Bytes] ++ [<<0, 0, 0>>]),
    sexton_case:open(Config),
    %% A set's rows have the member after the key, so its keys are stored another way.
    [
        begin
            T = table(Crdt),
            ok = sexton:apply_many([{T, ?R, Key, Op} || Key <- lists:reverse(Keys)]),
            [
                ?assertEqual(
                    [{Key, Value} || Key <- Keys, Low =< Key, Key < High], pairs(sexton:range(T, ?R, Low, High, #{}))
                )
             || Low <- Keys, High <- Keys
            ]
        end
     || {Crdt, Op, Value} <- [{?LWW, {set, v}, v}, {aw_set, {batch, [{add, <<>>}, {add, <<0>>}]}, [<<>>, <<0>>]}]
    ].

range_bounds(Config) ->
    T = table(Config, ?LWW),
    each_key(T, 6, fun(N) -> {set, N} end),
    ok = sexton:delete(T, ?R, key(3)),
    Range = fun(Low, High, Options) -> [N || {_, N} <- pairs(sexton:range(T, ?R, Low, High, Options))] end,
    ?assertEqual([2, 4], Range(key(2), key(5), #{})),
    ?assertEqual([5, 6], Range(key(5), infinity, #{})),
    ?assertEqual([2, 4, 5], Range(key(2), infinity, [{limit, 3}])),
    ?assertEqual([], Range(<<>>, infinity, #{limit => 0})),
    ?assertEqual([], Range(key(5), key(2), #{})),
    ?assertEqual([6], Range(key(6), binary:copy(<<255>>, 16384), #{limit => 1 bsl 70})).

ranges_pass_a_thousand_rows(Config) ->
    {T, Expected} = numbered(Config, 2500),
    ?assertEqual(Expected, pairs(sexton:list(T, ?R))),
    ?assertEqual(Expected, pairs(sexton:range(T, ?R, <<>>, infinity, #{}))),
    [
        ?assertEqual(lists:sublist(Expected, Limit), pairs(sexton:range(T, ?R, <<>>, infinity, #{limit => Limit})))
     || Limit <- [999, 1000, 1001, 2500, 9999]
    ].

folds_are_complete_and_ordered(Config) ->
    {T, Expected} = numbered(Config, 2500),
    Collect = fun({Key, Value, _}, Acc) -> [{Key, Value} | Acc] end,
    ?assertEqual({ok, lists:reverse(Expected)}, sexton:fold(T, ?R, <<>>, infinity, Collect, [])),
    Middle = lists:reverse(lists:sublist(Expected, 10, 2000)),
    [
        ?assertEqual({ok, Middle}, sexton:fold(T, ?R, key(10), key(2010), Collect, [], #{limit => Page}))
     || Page <- [7, 2000, infinity]
    ].

folds_may_delete(Config) ->
    {T, Expected} = numbered(Config, 2500),
    DeleteOdd = fun({Key, N, _}, Seen) ->
        [ok = sexton:delete(T, ?R, Key) || N rem 2 =:= 1],
        [{ok, _} = sexton:reclaim(db) || N rem 500 =:= 0],
        Seen + 1
    end,
    ?assertEqual({ok, 2500}, sexton:fold(T, ?R, <<>>, infinity, DeleteOdd, 0, #{limit => 99})),
    ?assertEqual([Row || {_, N} = Row <- Expected, N rem 2 =:= 0], pairs(sexton:list(T, ?R))).

an_abandoned_fold_holds_nothing(Config) ->
    {T, _} = numbered(Config, 2500),
    Parent = self(),
    Stall = fun(_, _) -> Parent ! folding, receive resume -> ok end end,
    Folder = spawn_link(fun() -> sexton:fold_all(T, Stall, ok, #{}) end),
    receive folding -> ok end,
    each_key(T, 2500, fun(_) -> clear end),
    ?assertMatch({ok, #{discarded := 2500}}, sexton:reclaim(db)),
    ?assertEqual(ok, sexton:close(db)),
    unlink(Folder),
    exit(Folder, kill).

a_listed_value_holds_little_else(Config) ->
    T = table(Config, lww_register),
    Value = fun(N) when N rem 7 =:= 0 -> N; (N) -> binary:copy(<<N>>, N rem 700) end,
    each_key(T, 4000, fun(N) -> {set, Value(N)} end),
    Rows = pairs(sexton:list(T, ?R)),
    ?assertEqual([{key(N), Value(N)} || N <- lists:seq(1, 4000)], Rows),
    ?assertEqual([], [Key || {Key, Bytes} <- Rows, is_binary(Bytes), binary:referenced_byte_size(Bytes) > 2048]).

numbered(Config, Count) ->
    T = table(Config, ?LWW, #{durability => buffered}),
    each_key(T, Count, fun(N) -> {set, N} end),
    {T, [{key(N), N} || N <- lists:seq(1, Count)]}.

more_data_than_the_memory_budget(Config) ->
    T = table(Config, ?LWW, #{memory_budget => ?MIB}),
    Value = fun(N, Round) -> binary:copy(erlang:md5(<<N:32, Round>>), 64) end,
    [
        begin
            each_key(T, 5000, fun(N) -> {set, Value(N, Round)} end),
            ?assertEqual([], [N || N <- lists:seq(1, 5000), value(T, key(N)) =/= Value(N, Round)])
        end
     || Round <- [1, 2]
    ],
    Large = rand:bytes(3 * ?MIB),
    ok = sexton:put(T, ?R, ?K, Large),
    ?assert(value(T, ?K) =:= Large).

%%% Batches and asynchronous writes

apply_many_in_order(Config) ->
    T = table(Config, ?LWW),
    [Set, Counter] = [table(aw_set), table(pn_counter)],
    ?assertEqual(ok, sexton:apply_many([])),
    ok = sexton:apply_many([
        {T, ?R, key(1), {set, 1}}, {T, ?R, key(1), clear}, {T, ?R, key(2), clear}, {{db, ?LWW}, ?R, key(2), {set, 2}},
        {Set, ?R, ?K, {add, a}}, {Set, ?R, ?K, clear}, {Set, ?R, ?K, {add, b}},
        {Counter, ?R, ?K, {inc, 5}}, {Counter, ?R, ?K, {inc, -2}}
    ]),
    ?assertEqual({[{key(2), 2}], [b], 3}, {pairs(sexton:list(T, ?R)), value(Set, ?K), value(Counter, ?K)}).

%% Some of these are refused in the caller, and some only once the writes before them have been applied.
apply_many_is_refused_whole(Config) ->
    T = table(Config, ?LWW),
    [Set, Counter] = [table(aw_set), table(g_counter)],
    ok = sexton:delete(T, ?R, key(9)),
    {ok, _} = sexton:reclaim(db),
    ok = sexton:apply_many([{T, ?R, ?K, {set, kept}}, {T, ?R, key(1), clear}, {Set, ?R, ?K, {add, kept}}]),
    Observe = fun() ->
        Cells = [{sexton:list(X, ?R), sexton:read(X, ?R, ?K)} || X <- [T, Set, Counter]],
        {Cells, maps:with([tombstones, history], sexton:status(db))}
    end,
    Before = Observe(),
    Good = [{T, ?R, ?K, clear}, {T, ?R, key(1), {set, 1}}, {Set, ?R, ?K, clear}, {Counter, ?R, ?K, {inc, 1 bsl 62}}],
    [
        ?assertEqual({{error, Reason}, Before}, {sexton:apply_many(Good ++ [Refused, hd(Good)]), Observe()})
     || {Reason, Refused} <- [
            {overflow, {Counter, ?R, ?K, {inc, 1 bsl 62}}},
            {too_old, {T, ?R, key(9), {set, 1, old}}},
            {too_far_ahead, {T, ?R, ?K, {clear, ahead(T, 6)}}},
            {{no_removal_op, g_counter}, {Counter, ?R, ?K, clear}},
            {{bad_op, aw_set}, {Set, ?R, ?K, {inc, 1}}},
            {{no_such_table, nope}, {{db, nope}, ?R, ?K, clear}},
            {{too_large, key, 16384}, {T, ?R, <<0:16385/unit:8>>, clear}}
        ]
    ],
    ?assertMatch({ok, #{discarded := 1}}, sexton:reclaim(db)),
    ?assertEqual(ok, sexton:apply_many(Good)).

%% Both keys hold the batch's number, so whichever is read second can never be behind.
apply_many_is_atomic_for_readers(Config) ->
    T = table(Config, ?LWW, #{durability => buffered}),
    Counter = table(g_counter),
    Write = fun(N) ->
        ok = sexton:apply_many([{T, ?R, key(I), {set, N}} || I <- lists:seq(1, 20)] ++ [{Counter, ?R, ?K, {inc, 1}}])
    end,
    Write(1),
    Watch = fun Loop(Cells) ->
        Seen = [value(X, Key) || {X, Key} <- Cells],
        ?assertEqual(lists:sort(Seen), Seen),
        ?assertMatch([_], lists:usort([N || {_, N} <- pairs(sexton:list(T, ?R))])),
        hd(Seen) =:= 1000 orelse Loop(lists:reverse(Cells))
    end,
    Readers = [in_background(fun() -> Watch([{T, key(1)}, {T, key(20)}, {Counter, ?K}]) end) || _ <- [1, 2]],
    lists:foreach(Write, lists:seq(2, 1000)),
    lists:foreach(fun sexton_case:result/1, Readers).

concurrent_writers_read_their_writes(Config) ->
    T = table(Config, ?LWW),
    Writer = fun(Key) ->
        [?assertEqual({ok, N}, {sexton:put(T, ?R, Key, N), value(T, Key)}) || N <- lists:seq(1, 30)]
    end,
    lists:foreach(fun sexton_case:result/1, [in_background(fun() -> Writer(key(N)) end) || N <- lists:seq(1, 64)]),
    ?assertEqual([{key(N), 30} || N <- lists:seq(1, 64)], pairs(sexton:list(T, ?R))).

await_covers_earlier_writes(Config) ->
    T = table(Config, ?LWW),
    ?assertEqual(ok, sexton:await(T)),
    while_suspended(fun() ->
        [ok = sexton:apply_async(T, ?R, ?K, {set, N}) || N <- lists:seq(1, 100)],
        ?assertEqual(not_found, value(T, ?K)),
        ?assertEqual({error, timeout}, sexton:await(T, #{timeout => 10}))
    end),
    ?assertEqual({ok, 100}, {sexton:await(T), value(T, ?K)}).

await_gives_the_callers_own_error(Config) ->
    T = table(Config, ?LWW),
    ok = sexton:apply_async(T, ?R, key(1), {set, ahead(T, 6), refused}),
    ok = sexton:apply_async(T, ?R, key(2), {set, taken}),
    ?assertEqual(ok, sexton_case:elsewhere(fun() -> sexton:await(T) end)),
    ?assertEqual({error, too_far_ahead}, sexton:await(T)),
    ?assertEqual(ok, sexton:await(T)),
    ?assertEqual([{key(2), taken}], pairs(sexton:list(T, ?R))).

queued_writes_stand_or_fall_one_by_one(Config) ->
    T = table(Config, g_counter),
    Increments = [1, (1 bsl 63) - 1, 2, (1 bsl 63) - 1, 4],
    while_suspended(fun() -> [ok = sexton:apply_async(T, ?R, ?K, {inc, N}) || N <- Increments] end),
    ?assertEqual([{error, overflow}, ok], [sexton:await(T), sexton:await(T)]),
    ?assertEqual(7, value(T, ?K)).

async_blocks_while_the_queue_is_full(Config) ->
    T = table(Config, ?LWW),
    Value = rand:bytes(64 * 1024),
    Queued = counters:new(1, []),
    Counted = fun(_) -> counters:add(Queued, 1, 1), {set, Value} end,
    Writer = while_suspended(fun() ->
        {Pid, _} = Job = in_background(fun() -> each_key(T, 200, Counted) end),
        until(fun() -> counters:get(Queued, 1) > 1 andalso process_info(Pid, status) =:= {status, waiting} end),
        ?assert(counters:get(Queued, 1) < 200),
        Job
    end),
    ?assertEqual(ok, result(Writer)),
    ?assertEqual(200, length(pairs(sexton:list(T, ?R)))).

%%% Caller timestamps

caller_timestamps_order_the_cell(Config) ->
    T = table(Config, ?LWW),
    ok = sexton:apply(T, ?R, ?K, {set, 200, first}),
    History = status(history),
    [ok = sexton:apply(T, ?R, ?K, Loser) || Loser <- [{set, 100, older}, {clear, 199}]],
    ?assertEqual({{ok, {first, 200}}, History}, {sexton:read(T, ?R, ?K), status(history)}),
    ok = sexton:apply(T, ?R, ?K, {clear, 300}),
    ok = sexton:apply(T, ?R, ?K, {set, 299, beaten}),
    ?assertEqual(not_found, value(T, ?K)),
    ok = sexton:apply(T, ?R, ?K, {set, 301, revived}),
    ?assertEqual({ok, {revived, 301}}, sexton:read(T, ?R, ?K)).

the_clock_absorbs_caller_timestamps(Config) ->
    T = table(Config, ?LWW),
    ?assertEqual({error, too_far_ahead}, sexton:apply(T, ?R, ?K, {set, ahead(T, 6), refused})),
    Future = ahead(T, 4),
    ok = sexton:apply(T, ?R, ?K, {set, Future, early}),
    ?assert(sexton:tick(T) > Future),
    ok = sexton:delete(T, ?R, ?K),
    ?assertEqual(not_found, value(T, ?K)).

caller_timestamps_cannot_undo_a_reclaimed_delete(Config) ->
    T = table(Config, ?LWW),
    ok = sexton:apply_many([{T, ?R, key(1), {set, 100, live}}, {T, ?R, ?K, {clear, 500}}]),
    {ok, #{discarded := 1}} = sexton:reclaim(db),
    [?assertEqual({error, too_old}, sexton:apply(T, ?R, ?K, {set, Hlc, ghost})) || Hlc <- [499, 500]],
    ok = sexton:apply_many([{T, ?R, key(1), {set, 200, newer}}, {T, ?R, ?K, {set, 501, after_it}}]),
    ?assertEqual({ok, [{key(1), newer, 200}, {?K, after_it, 501}]}, sexton:list(T, ?R)).

ahead(T, Minutes) ->
    sexton:tick(T) + sexton_hlc:encode(timer:minutes(Minutes), 0).

%%% A model

behaves_as_a_map(Config) ->
    Open = fun() -> table(Config, ?LWW, #{durability => buffered, memory_budget => ?MIB}) end,
    Open(),
    Restart =
        case ?config(storage, Config) of
            disk -> fun() -> ok = sexton:close(db), Open() end;
            memory -> fun sexton_case:kill_applier/0
        end,
    rand:seed(exsss, 2027),
    Step = fun(N, Model) ->
        [Restart() || N rem 1000 =:= 0],
        check({db, ?LWW}, step(rand:uniform(20), {db, ?LWW}, Model))
    end,
    lists:foldl(Step, #{}, lists:seq(1, 4000)).

step(1, _, Model) ->
    {_, _} = sexton:reclaim(db),
    Model;
step(2, _, Model) ->
    {_, _} = sexton:compact(db),
    Model;
step(Choice, T, Model) ->
    Writes = [{T, any_realm(), any_key(), any_op()} || _ <- lists:seq(1, rand:uniform(4))],
    case Choice rem 3 of
        0 -> ok = sexton:apply_many(Writes);
        1 -> [ok = sexton:apply(X, Realm, Key, Op) || {X, Realm, Key, Op} <- Writes];
        2 -> [ok = sexton:apply_async(X, Realm, Key, Op) || {X, Realm, Key, Op} <- Writes], ok = sexton:await(T)
    end,
    Apply = fun
        ({_, Realm, Key, {set, Value}}, Acc) -> Acc#{{Realm, Key} => Value};
        ({_, Realm, Key, clear}, Acc) -> maps:remove({Realm, Key}, Acc)
    end,
    lists:foldl(Apply, Model, Writes).

check(T, Model) ->
    {Realm, Low, High, Limit} = {any_realm(), any_key(), pick([infinity, any_key()]), rand:uniform(20)},
    Read = case sexton:read(T, Realm, Low) of {ok, {Found, _}} -> {ok, Found}; {error, not_found} -> error end,
    ?assertEqual(maps:find({Realm, Low}, Model), Read),
    Within = [
        {Key, Value}
     || {{In, Key}, Value} <- maps:to_list(Model), In =:= Realm, Low =< Key, High =:= infinity orelse Key < High
    ],
    ?assertEqual(lists:sublist(lists:sort(Within), Limit), pairs(sexton:range(T, Realm, Low, High, #{limit => Limit}))),
    Model.

any_realm() -> pick([<<>>, <<"a">>, <<"aa">>]).
any_key() -> <<<<(pick([0, $a, 255]))>> || _ <- lists:seq(2, rand:uniform(4))>>.
any_op() -> pick([clear, {set, rand:uniform(1000)}, {set, rand:bytes(rand:uniform(2000))}]).
