%% Each CRDT's operations and values on one node. `crdt_cluster_SUITE' has the concurrent ones.
-module(crdt_SUITE).
-compile([export_all, nowarn_export_all]).

-import(sexton_case, [open/1, open/2, table/1, table/2, value/2, pairs/1, key/1, status/1, reopen/1]).

-define(SETS, [g_set, two_p_set, aw_set, rw_set]).
-define(MAPS, [aw_map, rw_map]).
-define(FLAGS, [ew_flag, dw_flag]).
-define(NUMBERS, [g_counter, pn_counter, max_register, min_register]).
-define(CRDTS, ([lww_register, mv_register | ?NUMBERS] ++ ?SETS ++ ?MAPS ++ ?FLAGS)).
-define(MAX, ((1 bsl 63) - 1)).
-define(MIN, -(1 bsl 63)).

-include("sexton_case_suite.hrl").

all() ->
    [
        {group, disk},
        {group, memory},
        every_type_survives_a_reopen,
        wrong_operations_are_refused_unlogged,
        map_update_checks_its_edit,
        the_two_zeros_are_one_entry_where_they_match,
        entries_cannot_hold_funs,
        bondy_options_choose_the_crdt,
        bondy_placement_options_are_accepted,
        bondy_features_are_refused_by_name,
        bondy_calls
    ].

groups() ->
    sexton_case:on_both_storages([
        operations_and_values,
        delete_follows_the_type,
        a_set_reads_with_its_newest_surviving_write,
        batches,
        batched_operations_do_not_see_each_other,
        map_update,
        counters_never_wrap,
        reconcile,
        entries_differ_unless_they_match,
        entries_match_however_they_were_built,
        long_entries,
        a_cell_reads_afresh_after_each_change,
        large_cells_are_whole_in_ranges
    ]).

%% Operations, each with the value that follows it. Every script ends on a live cell.
script(lww_register) ->
    [{{set, a}, a}, {clear, not_found}, {{set, undefined}, undefined}];
script(mv_register) ->
    [{{set, b}, [b]}, {{set, <<>>}, [<<>>]}, {{set, undefined}, [undefined]}];
script(max_register) ->
    [{{set, -3}, -3}, {{set, -7}, -3}, {{set, 5}, 5}];
script(min_register) ->
    [{{set, 3}, 3}, {{set, 7}, 3}, {{set, -5}, -5}];
script(g_counter) ->
    [{{inc, 0}, 0}, {{inc, 2}, 2}, {{inc, 3}, 5}];
script(pn_counter) ->
    [{{inc, 2}, 2}, {{inc, -5}, -3}, {{inc, 3}, 0}];
script(g_set) ->
    [{{add, <<"b">>}, [<<"b">>]}, {{add, 256}, [256, <<"b">>]}, {{add, -1}, [-1, 256, <<"b">>]}];
script(two_p_set) ->
    [{{add, a}, [a]}, {{rmv, a}, not_found}, {{add, a}, not_found}, {{add, b}, [b]}];
script(Set) when Set =:= aw_set; Set =:= rw_set ->
    [
        {{rmv, a}, not_found}, {{add, a}, [a]}, {{add, a}, [a]}, {{rmv, a}, not_found},
        {{add, b}, [b]}, {{add, a}, [a, b]}
    ];
script(Map) when Map =:= aw_map; Map =:= rw_map ->
    [
        {{put, a, 1}, #{a => [1]}}, {{put, a, 2}, #{a => [2]}}, {{rmv, a}, not_found},
        {{put, <<>>, <<>>}, #{<<>> => [<<>>]}}, {{put, a, undefined}, #{<<>> => [<<>>], a => [undefined]}}
    ];
script(_Flag) ->
    [{disable, not_found}, {enable, true}, {disable, not_found}, {enable, true}].

%% Returns the last value.
play(Crdt, Key, AfterEach) ->
    T = table(Crdt),
    Step = fun({Op, Expected}, _) ->
        ok = sexton:apply(T, ?R, Key, Op),
        AfterEach(),
        ?assertEqual({Crdt, Op, Expected}, {Crdt, Op, value(T, Key)}),
        Row = [{Key, Value, Hlc} || {ok, {Value, Hlc}} <- [sexton:read(T, ?R, Key)]],
        ?assertEqual({ok, Row}, sexton:range(T, ?R, Key, <<Key/binary, 0>>, #{})),
        Expected
    end,
    ?assertEqual(not_found, value(T, Key)),
    lists:foldl(Step, not_found, script(Crdt)).

play(Crdt) ->
    play(Crdt, ?K, fun() -> ok end).

operations_and_values(Config) ->
    open(Config),
    lists:foreach(fun play/1, ?CRDTS),
    [play(Crdt, <<"swept">>, fun() -> {ok, _} = sexton:reclaim(db) end) || Crdt <- ?CRDTS].

every_type_survives_a_reopen(Config) ->
    open(Config),
    lists:foreach(fun play/1, ?CRDTS),
    Observe = fun() -> [{sexton:info({db, Crdt}), sexton:read({db, Crdt}, ?R, ?K)} || Crdt <- ?CRDTS] end,
    Before = Observe(),
    reopen(Config),
    ?assertEqual(Before, Observe()).

delete_follows_the_type(Config) ->
    open(Config),
    Permanent = ?NUMBERS ++ [g_set],
    Last = maps:from_list([{Crdt, play(Crdt)} || Crdt <- ?CRDTS]),
    Delete = fun(Crdt) -> {Crdt, sexton:delete({db, Crdt}, ?R, ?K), value({db, Crdt}, ?K)} end,
    [?assertEqual({Crdt, {error, {no_removal_op, Crdt}}, map_get(Crdt, Last)}, Delete(Crdt)) || Crdt <- Permanent],
    [?assertEqual({Crdt, ok, not_found}, Delete(Crdt)) || Crdt <- ?CRDTS -- Permanent],
    {ok, _} = sexton:reclaim(db),
    ?assertEqual(0, status(tombstones)),
    ?assertEqual(Permanent, [Crdt || Crdt <- ?CRDTS, sexton:list({db, Crdt}, ?R) =/= {ok, []}]),
    ok = sexton:apply({db, two_p_set}, ?R, ?K, {add, b}),
    ?assertEqual(not_found, value({db, two_p_set}, ?K)).

a_set_reads_with_its_newest_surviving_write(Config) ->
    open(Config),
    [
        begin
            T = table(Crdt),
            ok = sexton:apply(T, ?R, ?K, {add, z}),
            {ok, {_, First}} = Survivor = sexton:read(T, ?R, ?K),
            ok = sexton:apply(T, ?R, ?K, {add, a}),
            ?assertMatch({ok, {[a, z], Second}} when Second > First, sexton:read(T, ?R, ?K)),
            ok = sexton:apply(T, ?R, ?K, {rmv, a}),
            ?assertEqual(Survivor, sexton:read(T, ?R, ?K)),
            {ok, _} = sexton:reclaim(db),
            ?assertEqual({ok, [{?K, [z], First}]}, sexton:list(T, ?R))
        end
     || Crdt <- ?SETS -- [g_set]
    ].

wrong_operations_are_refused_unlogged(Config) ->
    open(Config),
    Takers = [
        {{set, a}, [lww_register, mv_register]},
        {{set, 1.0}, [lww_register, mv_register]},
        {{set, 1, a}, [lww_register]},
        {{inc, 1}, [g_counter, pn_counter]},
        {{inc, -1}, [pn_counter]},
        {{add, a}, ?SETS},
        {{rmv, a}, tl(?SETS) ++ ?MAPS},
        {{put, a, 1}, ?MAPS},
        {enable, ?FLAGS},
        {disable, ?FLAGS}
    ],
    [
        ?assertEqual({Op, {error, {bad_op, Crdt}}}, {Op, sexton:Apply(table(Crdt), ?R, ?K, Op)})
     || {Op, Crdts} <- Takers, Crdt <- ?CRDTS -- Crdts, Apply <- [apply, apply_async]
    ],
    ?assertEqual({error, {bad_op, aw_set}}, sexton:apply_batch(table(aw_set), ?R, ?K, [{add, a}, enable])),
    ?assertEqual({error, {bad_op, lww_register}}, sexton:counter_inc(table(lww_register), ?R, ?K, 1)),
    ?assertBadarg("operation", sexton:counter_inc(table(pn_counter), ?R, ?K, 1.5)),
    ?assertEqual({error, idle}, sexton:stability_point(db)).

batches(Config) ->
    open(Config),
    Batchable = ?SETS ++ ?MAPS ++ ?FLAGS,
    [?assertEqual(ok, sexton:apply_batch(table(Crdt), ?R, ?K, [])) || Crdt <- Batchable],
    [
        ?assertEqual({error, {not_batchable, Crdt}}, sexton:apply_batch(table(Crdt), ?R, ?K, [Op]))
     || Crdt <- ?CRDTS -- Batchable, [{Op, _} | _] <- [script(Crdt)]
    ],
    ?assertEqual({error, idle}, sexton:stability_point(db)),
    T = table(aw_set),
    History = status(history),
    ok = sexton:apply_batch(T, ?R, ?K, [{add, c}, {add, a}, {add, b}]),
    ok = sexton:apply_batch(T, ?R, ?K, [{rmv, a}, {add, d}]),
    ?assertEqual({[b, c, d], History + 2}, {value(T, ?K), status(history)}).

%% So the type's rule for concurrent operations decides, in either order.
batched_operations_do_not_see_each_other(Config) ->
    open(Config),
    [
        ?assertEqual({Crdt, ok, Expected}, {Crdt, sexton:apply_batch(T, ?R, Key, Ops), value(T, Key)})
     || {Crdt, Write, Removal, Expected} <- [
            {aw_set, {add, a}, {rmv, a}, [a]},
            {rw_set, {add, a}, {rmv, a}, not_found},
            {two_p_set, {add, a}, {rmv, a}, not_found},
            {aw_map, {put, a, 1}, {rmv, a}, #{a => [1]}},
            {rw_map, {put, a, 1}, {rmv, a}, not_found},
            {ew_flag, enable, disable, true},
            {dw_flag, enable, disable, not_found}
        ],
        T <- [table(Crdt)],
        {Key, Ops} <- [{key(1), [Write, Removal]}, {key(2), [Removal, Write]}]
    ],
    [ok = sexton:apply_batch({db, Crdt}, ?R, ?K, [{put, a, 2}, {put, a, 1}]) || Crdt <- ?MAPS],
    ?assertEqual([#{a => [1]}, #{a => [1]}], [value({db, Crdt}, ?K) || Crdt <- ?MAPS]).

map_update(Config) ->
    open(Config),
    [
        ?assertEqual({ok, Expected}, {sexton:map_update(table(Crdt), ?R, ?K, Edit), value({db, Crdt}, ?K)})
     || Crdt <- ?MAPS,
        {Edit, Expected} <- [
            {#{}, not_found},
            {#{put => #{a => 1, b => 2}}, #{a => [1], b => [2]}},
            {#{put => #{b => 3, c => 4}, rmv => [a, absent]}, #{b => [3], c => [4]}},
            {#{rmv => [b, c]}, not_found}
        ]
    ].

map_update_checks_its_edit(Config) ->
    T = table(Config, aw_map),
    ?assertEqual({error, {unknown_map_edit_keys, [del]}}, sexton:map_update(T, ?R, ?K, #{put => #{a => 1}, del => []})),
    [
        ?assertEqual({error, {invalid_map_edit, Edit}}, sexton:map_update(T, ?R, ?K, Edit))
     || Edit <- [[], #{put => [{a, 1}]}, #{rmv => a}, #{rmv => [a | b]}]
    ],
    ?assertEqual(not_found, value(T, ?K)).

counters_never_wrap(Config) ->
    open(Config),
    [
        ?assertEqual({Result, Expected}, {sexton:counter_inc(table(Crdt), ?R, ?K, Delta), value({db, Crdt}, ?K)})
     || {Crdt, Delta, Result, Expected} <- [
            {g_counter, ?MAX + 1, {error, overflow}, not_found},
            {g_counter, ?MAX, ok, ?MAX},
            {g_counter, 1, {error, overflow}, ?MAX},
            {pn_counter, ?MIN, ok, ?MIN},
            {pn_counter, -1, {error, overflow}, ?MIN},
            {pn_counter, ?MAX, ok, -1}
        ]
    ],
    ?assertEqual({error, overflow}, sexton:put(table(max_register), ?R, ?K, ?MAX + 1)),
    ?assertEqual({error, overflow}, sexton:put(table(min_register), ?R, ?K, ?MIN - 1)).

reconcile(Config) ->
    T = table(Config, lww_register),
    ok = sexton:reconcile(T, ?R, ?K, 1),
    {ok, {1, _}} = Written = sexton:read(T, ?R, ?K),
    History = status(history),
    ok = sexton:reconcile(T, ?R, ?K, 1),
    ?assertEqual({Written, History}, {sexton:read(T, ?R, ?K), status(history)}),
    ok = sexton:reconcile(T, ?R, ?K, 1.0),
    ?assertEqual(1.0, value(T, ?K)).

%%% Set members and map fields

entries_differ_unless_they_match(Config) ->
    Entries = [
        1, 1.0, {1}, {1.0}, #{1 => a}, #{1.0 => a}, 1 bsl 31, -(1 bsl 31), 1 bsl 70, -(1 bsl 70), float(1 bsl 70),
        a, 'é', undefined, "a", [a | b], [], <<>>, <<0>>, <<"a">>, <<1:1>>, <<1:2>>, term_to_binary(a), #{}, {},
        self(), make_ref(), hd(erlang:ports())
    ],
    open(Config),
    assert_distinct(Entries).

entries_match_however_they_were_built(Config) ->
    T = table(Config, aw_set),
    Fields = [{Key, Key} || N <- lists:seq(1, 200), Key <- [N, float(N), integer_to_binary(N)]],
    Build = fun(Pairs) -> lists:foldl(fun({Key, Value}, Map) -> Map#{Key => Value} end, #{}, Pairs) end,
    <<_:3, Unaligned:2/binary, _:5>> = <<0:3, "ab", 0:5>>,
    [
        begin
            ok = sexton:apply_batch(T, ?R, ?K, [{add, One}, {add, Same}]),
            ?assertEqual([One], value(T, ?K)),
            ok = sexton:apply(T, ?R, ?K, {rmv, Same}),
            ?assertEqual(not_found, value(T, ?K))
        end
     || {One, Same} <- [
            {Build(Fields), Build(lists:reverse(Fields))},
            {{#{1 => 1, 1.0 => 1.0}}, {maps:with([1.0, 1], Build(Fields))}},
            {<<"ab">>, Unaligned},
            {[<<"ab">>], [Unaligned]}
        ]
    ].

%% They do before OTP 27.
the_two_zeros_are_one_entry_where_they_match(Config) ->
    T = table(Config, aw_set),
    Zeros = [binary_to_float(Text) || Text <- [<<"0.0">>, <<"-0.0">>]],
    ok = sexton:apply_batch(T, ?R, ?K, [{add, Zero} || Zero <- Zeros]),
    ?assertEqual(case Zeros of [Zero, Zero] -> 1; _ -> 2 end, length(value(T, ?K))).

long_entries(Config) ->
    open(Config),
    Sizes = [63, 64, 65, 127, 128, 255, 256, 1024, 16385, 100000],
    Binaries = [<<0:Size/unit:8, Last>> || Size <- Sizes, Last <- [0, 1]],
    assert_distinct([lists:seq(1, 20000) | Binaries]),
    TooLong = binary:copy(<<0>>, (16 bsl 20) + 1),
    ?assertEqual({error, {too_large, value, 16 bsl 20}}, sexton:apply(table(aw_set), ?R, ?K, {add, TooLong})).

a_cell_reads_afresh_after_each_change(Config) ->
    open(Config),
    [
        begin
            T = table(aw_set),
            Members = lists:seq(1, Count),
            Reads = fun(Expected) -> ?assertEqual([Expected, Expected], [value(T, ?K), value(T, ?K)]) end,
            ok = sexton:apply_batch(T, ?R, ?K, [{add, N} || N <- Members]),
            Reads(Members),
            ok = sexton:apply(T, ?R, ?K, {rmv, 1}),
            Reads(tl(Members)),
            ok = sexton:delete_realm(T, ?R),
            sexton_case:around_a_sweep(fun() -> Reads(not_found) end)
        end
        %% The first size is read on a normal scheduler, and the last is not cached at all.
     || Count <- [3, 500, 10000]
    ].

%% Adds them all, removes every other one, then deletes the rest.
assert_distinct(Entries) ->
    [Set, Map] = [table(rw_set), table(aw_map)],
    Check = fun(Expected) ->
        ?assertEqual({[], []}, {Expected -- value(Set, ?K), value(Set, ?K) -- Expected}),
        ?assert(lists:sort(Expected) == value(Set, ?K)),
        ?assertEqual(maps:from_list([{Entry, [Entry]} || Entry <- Expected]), value(Map, ?K))
    end,
    ok = sexton:apply_batch(Set, ?R, ?K, [{add, Entry} || Entry <- Entries]),
    ok = sexton:apply_batch(Map, ?R, ?K, [{put, Entry, Entry} || Entry <- Entries]),
    Check(Entries),
    Removed = [Entry || {N, Entry} <- lists:enumerate(Entries), N rem 2 =:= 0],
    ok = sexton:apply_many([{T, ?R, ?K, {rmv, Entry}} || T <- [Set, Map], Entry <- Removed]),
    Check(Entries -- Removed),
    [?assertEqual({ok, not_found}, {sexton:delete(T, ?R, ?K), value(T, ?K)}) || T <- [Set, Map]],
    Count = 2 * length(Entries),
    ?assertMatch({ok, #{discarded := Count}}, sexton:reclaim(db)).

entries_cannot_hold_funs(Config) ->
    Map = table(Config, aw_map),
    Fun = fun lists:sort/1,
    ?assertBadarg("fun", sexton:apply(table(aw_set), ?R, ?K, {add, #{nested => [Fun]}})),
    ?assertBadarg("fun", sexton:apply(Map, ?R, ?K, {put, Fun, 1})),
    ?assertEqual({ok, #{a => [Fun]}}, {sexton:apply(Map, ?R, ?K, {put, a, Fun}), value(Map, ?K)}).

%% A limit counts keys, and a page never ends inside one.
large_cells_are_whole_in_ranges(Config) ->
    T = table(Config, aw_set),
    Members = lists:seq(1, 3000),
    ok = sexton:apply_many([{T, ?R, key(N), {batch, [{add, Member} || Member <- Members]}} || N <- [1, 2, 3]]),
    ?assertEqual([{key(1), Members}, {key(2), Members}], pairs(sexton:range(T, ?R, <<>>, infinity, #{limit => 2}))),
    Size = fun({_, Set, _}, Sizes) -> [length(Set) | Sizes] end,
    ?assertEqual({ok, [3000, 3000, 3000]}, sexton:fold_all(T, Size, [], #{limit => 1})).

%%% Coming from bondy_db

bondy_options_choose_the_crdt(Config) ->
    Db = open(Config, #{fold_module => g_set}),
    Chosen = fun(Name, Options) ->
        {ok, T} = sexton:open_table(Db, Name, Options),
        maps:get(crdt, sexton:info(T))
    end,
    [
        begin
            Module = list_to_atom("bondy_oplog_crdt_" ++ atom_to_list(Crdt)),
            ?assertEqual(Crdt, Chosen(Crdt, #{fold_module => Crdt})),
            ?assertEqual(Crdt, Chosen(Module, #{fold_module => lww_register, crdt_module => Module}))
        end
     || Crdt <- ?CRDTS
    ],
    ?assertEqual(g_set, Chosen(inherits_from_the_database, #{})).

bondy_placement_options_are_accepted(Config) ->
    Db = open(Config, #{topology => bondy_db_topology_shared_shards, topology_opts => #{}, shard_count => 16}),
    {ok, T} = sexton:open_table(Db, users, #{
        fold_module => lww_register, crdt_opts => #{}, shard_count => 8, partition_strategy => aggregate,
        aggregate_root => identity, realm_prefix_depth => 1, projection_backend => ets, indexes => [],
        publish => true, fused => false, oplog_instance_opts => #{}
    }),
    ok = sexton:put(T, ?R, ?K, 1),
    ?assertEqual([{?K, 1}], pairs(sexton:range(T, ?R, <<>>, infinity, #{shard => 3}))).

bondy_features_are_refused_by_name(Config) ->
    Db = open(Config),
    [
        ?assertEqual({error, {unsupported, Feature}}, sexton:open_table(Db, t, Options))
     || {Feature, Options} <- [
            {indexes, #{indexes => [#{name => by_role}]}},
            {struct, #{crdt_module => bondy_oplog_crdt_struct}},
            {owned_reading, #{crdt => owned_reading}}
        ]
    ],
    Nested = {apply, hits, bondy_oplog_crdt_pn_counter, {inc, 1}},
    ?assertEqual({error, {unsupported, nested_operations}}, sexton:apply(table(aw_map), ?R, ?K, Nested)).

bondy_calls(Config) ->
    T = table(Config, aw_set),
    ok = sexton:apply_batch_async(T, ?R, ?K, [{add, b}, {add, a}]),
    ok = sexton:await(T, ?R, ?K),
    ?assertEqual([{?K, [a, b]}], pairs(sexton:range_all(T, ?R, <<>>, infinity, #{}))),
    ?assertEqual({?R, <<"a", 0, "b">>}, sexton:unfold_key(<<?R/binary, 0, "a", 0, "b">>)),
    ?assertMatch(#{kind := db, name := db}, sexton:info(db)),
    ?assertMatch(#{kind := table, db_name := db, entity_type := aw_set}, sexton:info(T)),
    ?assertEqual(ok, sexton:close_table(T)),
    ?assertEqual([a, b], value(table(aw_set), ?K)).
