%% Range and realm deletes, on one node and every CRDT.
-module(range_delete_SUITE).
-compile([export_all, nowarn_export_all]).

-import(sexton_case, [open/2, reopen/1, reopen/2, table/2, value/2, pairs/1, key/1, each_key/3, status/1, dir/2]).
-import(sexton_samples, [crdts/0, op/2]).

-include("sexton_case_suite.hrl").

all() ->
    [
        {group, disk},
        {group, memory},
        a_marker_outlives_a_restart,
        a_backup_keeps_the_marker,
        a_deleted_realm_leaves_the_disk_unasked,
        a_stalled_marker_is_explained,
        bad_ranges_are_refused
    ].

groups() ->
    sexton_case:on_both_storages([
        a_range_is_half_open,
        a_realm_spares_its_neighbours,
        a_key_starts_afresh,
        removals_are_forgotten_too,
        a_range_is_one_event,
        queued_writes_keep_their_order,
        an_older_timestamp_loses,
        pages_skip_hidden_rows,
        no_reader_sees_a_hidden_row_while_it_is_swept,
        subscribers_get_one_change
    ]).

a_range_is_half_open(Config) ->
    Keys = [<<>>, <<0>>, <<"a">>, <<"a", 0>>, <<"a", 0, 0>>, <<"a", 1>>, <<"a", 255>>, <<"b">>, <<255, 255>>],
    Ranges = [
        {<<"a">>, <<"b">>}, {<<"a">>, <<"a", 0>>}, {<<"a", 0>>, <<"a", 1>>}, {<<>>, <<0>>}, {<<"a", 1>>, infinity},
        {<<"a">>, <<"a">>}, {<<"b">>, <<"a">>}, {<<>>, <<>>}
    ],
    for_each_type(Config, fun(Crdt, T) ->
        [
            begin
                ok = sexton:apply_many([{T, ?R, Key, op(Crdt, old)} || Key <- Keys]),
                ?assertEqual(Keys, readable(T, ?R, Keys)),
                ok = sexton:delete_range(T, ?R, Low, High),
                Left = [Key || Key <- Keys, Key < Low orelse (is_binary(High) andalso Key >= High)],
                around_a_sweep(fun() -> ?assertEqual(Left, readable(T, ?R, Keys), {Crdt, Low, High}) end)
            end
         || {Low, High} <- Ranges
        ]
    end).

a_realm_spares_its_neighbours(Config) ->
    Realms = [<<>>, <<"r">>, <<"re">>, <<"re", 1>>, <<"re", 255>>, <<"rf">>],
    Keys = [<<>>, <<0>>, <<255>>],
    open(Config, #{tables => sexton_samples:tables()}),
    ok = sexton:apply_many([{{db, Crdt}, Realm, Key, op(Crdt, old)} || Crdt <- crdts(), Realm <- Realms, Key <- Keys]),
    [
        begin
            Held = fun() -> [Realm || Realm <- Realms, readable({db, Crdt}, Realm, Keys) =/= []] end,
            ?assertEqual(Realms, Held()),
            [ok = sexton:delete_realm({db, Crdt}, Realm) || Realm <- [<<>>, <<"re">>]],
            around_a_sweep(fun() ->
                ?assertEqual(Realms -- [<<>>, <<"re">>], Held(), Crdt),
                ?assertEqual({ok, 12}, sexton:fold_all({db, Crdt}, fun(_, Count) -> Count + 1 end, 0))
            end)
        end
     || Crdt <- crdts()
    ].

a_key_starts_afresh(Config) ->
    for_each_type(Config, fun(Crdt, T) ->
        write_across_a_delete(Crdt),
        around_a_sweep(fun() -> assert_only_new(Crdt) end),
        ok = sexton:delete_realm(T, ?R),
        around_a_sweep(fun() -> ?assertEqual({ok, []}, sexton:list(T, ?R)) end)
    end).

removals_are_forgotten_too(Config) ->
    for_each_type(Config, [two_p_set, rw_set], fun(_Crdt, T) ->
        [ok = sexton:apply(T, ?R, ?K, Op) || Op <- [{add, x}, {rmv, x}]],
        ok = sexton:delete_realm(T, ?R),
        ok = sexton:apply(T, ?R, ?K, {add, x}),
        around_a_sweep(fun() -> ?assertEqual([x], value(T, ?K)) end)
    end).

a_range_is_one_event(Config) ->
    T = table(Config, ?LWW),
    each_key(T, 30000, fun(N) -> {set, N} end),
    {ok, _} = sexton:compact(db),
    ok = sexton:delete_range(T, ?R, key(2), key(30000), #{w => all, timeout => infinity}),
    ?assertMatch(#{history := 1, tombstones := 1}, sexton:status(db)),
    ?assertMatch({ok, #{discarded := 29999}}, sexton:reclaim(db), "the rows and the marker"),
    ?assertEqual([{key(1), 1}, {key(30000), 30000}], pairs(sexton:list(T, ?R))),
    ?assertMatch({ok, #{scanned := 0}}, sexton:reclaim(db)).

queued_writes_keep_their_order(Config) ->
    for_each_type(Config, fun(Crdt, T) ->
        Queue = fun(Which) -> ok = sexton:apply_async(T, ?R, ?K, op(Crdt, Which)) end,
        %% All three then go in one commit.
        sexton_case:while_suspended(fun() ->
            Queue(old),
            {error, timeout} = sexton:delete_realm(T, ?R, #{timeout => 0}),
            Queue(new)
        end),
        ok = sexton:await(T),
        around_a_sweep(fun() -> assert_only_new(Crdt) end)
    end).

an_older_timestamp_loses(Config) ->
    T = table(Config, ?LWW),
    Earlier = sexton:tick(T),
    ok = sexton:delete_realm(T, ?R),
    ?assertEqual(ok, sexton:apply(T, ?R, ?K, {set, Earlier, older})),
    ?assertEqual(not_found, value(T, ?K)),
    {ok, _} = sexton:reclaim(db),
    ?assertEqual({error, too_old}, sexton:apply(T, ?R, ?K, {set, Earlier, older})),
    ok = sexton:apply(T, ?R, ?K, {set, sexton:tick(T), newer}),
    ?assertEqual(newer, value(T, ?K)).

pages_skip_hidden_rows(Config) ->
    for_each_type(Config, [?LWW, g_counter, aw_set], fun(Crdt, T) ->
        each_key(T, 6000, fun(_) -> op(Crdt, old) end),
        [ok = sexton:delete_range(T, ?R, key(Low), key(High)) || {Low, High} <- [{1, 4000}, {3000, 5999}]],
        ok = sexton:apply(T, ?R, key(3500), op(Crdt, new)),
        Keys = fun(Options) -> [N || {<<N:32>>, _} <- pairs(sexton:range(T, ?R, <<>>, infinity, Options))] end,
        around_a_sweep(fun() -> ?assertEqual({[3500, 5999, 6000], [3500, 5999]}, {Keys(#{}), Keys(#{limit => 2})}) end)
    end).

no_reader_sees_a_hidden_row_while_it_is_swept(Config) ->
    sexton_case:open(Config, #{durability => buffered, reclaim_interval => 1, compaction_interval => 1}),
    Tables = [sexton_case:table(Crdt) || Crdt <- [?LWW, max_register]],
    Deleted = atomics:new(1, []),
    Read = fun Read(Count) ->
        Floor = atomics:get(Deleted, 1),
        Singles = [Value || T <- Tables, {ok, {Value, _}} <- [sexton:read(T, ?R, key(rand:uniform(50)))]],
        Listed = [Value || T <- Tables, {_, Value} <- pairs(sexton:list(T, ?R))],
        ?assertEqual([], [Round || Round <- Singles ++ Listed, Round =< Floor]),
        if Floor < 300 -> Read(Count + length(Singles)); true -> Count end
    end,
    Readers = [sexton_case:in_background(fun() -> Read(0) end) || _ <- [1, 2]],
    [
        begin
            ok = sexton:apply_many([{T, ?R, key(N), {set, Round}} || T <- Tables, N <- lists:seq(1, 50)]),
            [{ok, _} = sexton:read(T, ?R, key(1)) || T <- Tables],
            [ok = sexton:delete_realm(T, ?R) || T <- Tables],
            atomics:put(Deleted, 1, Round),
            {ok, _} = sexton:reclaim(db)
        end
     || Round <- lists:seq(1, 300)
    ],
    ?assert(lists:sum(lists:map(fun sexton_case:result/1, Readers)) > 0).

subscribers_get_one_change(Config) ->
    for_each_type(Config, fun(Crdt, T) ->
        each_key(T, 3, fun(_) -> op(Crdt, old) end),
        {ok, Ref} = sexton:subscribe(T),
        Next = fun() -> receive {sexton, Ref, Change} -> maps:remove(hlc, Change) end end,
        ok = sexton:delete_range(T, ?R, key(1), key(3)),
        {ok, _} = sexton:reclaim(db),
        ok = sexton:delete_realm(T, ?R),
        [
            ?assertEqual(#{realm => ?R, key => Low, op => {delete_range, Low, High}, source => local}, Next())
         || {Low, High} <- [{key(1), key(3)}, {<<>>, infinity}]
        ]
    end).

%%% On disk

a_marker_outlives_a_restart(Config) ->
    for_each_type(Config, fun(Crdt, _) -> write_across_a_delete(Crdt) end),
    reopen(Config),
    ?assertEqual(length(crdts()), status(tombstones)),
    around_a_sweep(fun() -> lists:foreach(fun assert_only_new/1, crdts()) end),
    reopen(Config),
    lists:foreach(fun assert_only_new/1, crdts()),
    ?assertEqual(0, status(tombstones)).

a_backup_keeps_the_marker(Config) ->
    for_each_type(Config, fun(Crdt, _) -> write_across_a_delete(Crdt) end),
    ok = sexton:backup(db, dir(Config, "backup")),
    reopen(Config, #{dir => dir(Config, "backup"), read_only => true}),
    ?assertEqual({error, read_only}, sexton:delete_realm({db, ?LWW}, ?R)),
    lists:foreach(fun assert_only_new/1, crdts()),
    ok = sexton:restore(dir(Config, "backup"), dir(Config, "restored")),
    reopen(Config, #{dir => dir(Config, "restored")}),
    around_a_sweep(fun() -> lists:foreach(fun assert_only_new/1, crdts()) end).

a_deleted_realm_leaves_the_disk_unasked(Config) ->
    T = sexton_case:table(Config, ?LWW, #{reclaim_interval => 50, compaction_interval => 50}),
    sexton_case:assert_disk_shrinks(T, fun(_Rows) -> ok = sexton:delete_realm(T, ?R) end).

%%% Stalls and refusals

a_stalled_marker_is_explained(Config) ->
    T = sexton_case:table(Config, ?LWW, #{member_name => a, members => [a, absentee]}),
    ok = sexton:put(T, ?R, ?K, 1),
    ok = sexton:delete_realm(T, ?R),
    ?assertEqual({error, {unconfirmed, [absentee]}}, sexton:reclaim(db)),
    ?assertEqual({not_found, 1}, {value(T, ?K), status(tombstones)}),
    sexton_case:assert_mentions(["absentee"], sexton:explain(T, ?R, ?K)).

bad_ranges_are_refused(Config) ->
    T = table(Config, ?LWW),
    ok = sexton:put(T, ?R, ?K, 1),
    ?assertBadarg("realm", sexton:delete_realm(T, realm)),
    ?assertBadarg("NUL", sexton:delete_realm(T, <<"a", 0>>)),
    ?assertBadarg("binary", sexton:delete_range(T, ?R, "a", infinity)),
    ?assertBadarg("infinity", sexton:delete_range(T, ?R, <<>>, all)),
    Long = binary:copy(<<"z">>, 20000),
    ?assertMatch({error, {too_large, realm, _}}, sexton:delete_realm(T, Long)),
    ?assertMatch({error, {too_large, key, _}}, sexton:delete_range(T, ?R, <<>>, Long)),
    ?assertEqual({error, {unknown_option, limit}}, sexton:delete_realm(T, ?R, #{limit => 1})),
    ?assertEqual({error, {no_such_table, u}}, sexton:delete_realm({db, u}, ?R)),
    ?assertEqual(1, value(T, ?K)).

for_each_type(Config, Fun) ->
    for_each_type(Config, crdts(), Fun).

for_each_type(Config, Crdts, Fun) ->
    sexton_case:open(Config),
    [Fun(Crdt, sexton_case:table(Crdt)) || Crdt <- Crdts].

around_a_sweep(Check) ->
    sexton_case:around_a_sweep(Check),
    ?assertEqual(0, status(tombstones)).

%% Those of the keys that have a value, on which a scan and single reads must agree.
readable(T, Realm, Keys) ->
    Listed = [Key || {Key, _} <- pairs(sexton:list(T, Realm))],
    ?assertEqual(Listed, [Key || Key <- Keys, {ok, _} <- [sexton:read(T, Realm, Key)]]),
    Listed.

write_across_a_delete(Crdt) ->
    [ok = sexton:apply({db, Crdt}, ?R, Key, op(Crdt, old)) || Key <- [?K, <<"other">>]],
    ?assertEqual(sexton_samples:value(Crdt, old), value({db, Crdt}, ?K)),
    ok = sexton:delete_realm({db, Crdt}, ?R),
    ok = sexton:apply({db, Crdt}, ?R, ?K, op(Crdt, new)).

assert_only_new(Crdt) ->
    New = sexton_samples:value(Crdt, new),
    ?assertEqual({New, [{?K, New}]}, {value({db, Crdt}, ?K), pairs(sexton:list({db, Crdt}, ?R))}, Crdt).
