%% Erasure and its receipts, on one node. Compression is off, so that a search of the files means something.
-module(erasure_SUITE).
-compile([export_all, nowarn_export_all]).

-import(sexton_case, [value/2, pairs/1, key/1, each_key/3, status/1, dir/1, dir/2, assert_mentions/2]).
-import(sexton_files, [secret/0, files_holding/2]).
-import(sexton_nodes, [until/1]).

-include("sexton_case_suite.hrl").

-define(T, {db, lww_register}).
-define(VERSIONED, {db, versioned}).

all() ->
    [
        {group, disk},
        {group, memory},
        a_key_leaves_every_generation_of_files,
        a_realm_and_the_bounds_of_a_range_leave_too,
        what_was_deleted_or_has_expired_leaves_too,
        buffered_writes_leave_too,
        an_unfinished_erasure_outlives_a_restart,
        a_manifest_that_a_crash_left_goes_too,
        an_earlier_backup_keeps_the_data,
        an_absent_member_is_waited_for,
        bad_erasures_are_refused
    ].

groups() ->
    sexton_case:on_both_storages([
        every_type_is_erased,
        a_receipt_says_who_and_when,
        an_id_erases_once,
        erasures_may_run_together,
        a_snapshot_that_reads_the_key_is_waited_for,
        other_snapshots_hold_nothing,
        subscribers_see_a_range_delete
    ]).

every_type_is_erased(Config) ->
    open(Config),
    Keys = [<<"a">>, <<"b">>, <<"b", 0>>, <<"c">>, <<"d">>],
    [
        begin
            T = {db, Crdt},
            Old = sexton_samples:op(Crdt, old),
            ok = sexton:apply_many([{T, Realm, Key, Old} || Realm <- [?R, <<"gone">>], Key <- Keys]),
            {ok, _} = sexton:erase(db, [{T, ?R, <<"b">>}, {T, ?R, <<"c">>, <<"d">>}, {T, <<"gone">>}]),
            ?assertEqual([<<"a">>, <<"b", 0>>, <<"d">>], [Key || {Key, _} <- pairs(sexton:list(T, ?R))], Crdt),
            ?assertEqual({{ok, []}, 0}, {sexton:list(T, <<"gone">>), status(tombstones)}),
            ok = sexton:apply(T, ?R, <<"b">>, sexton_samples:op(Crdt, new)),
            ?assertEqual(sexton_samples:value(Crdt, new), value(T, <<"b">>))
        end
     || Crdt <- sexton_samples:crdts()
    ].

a_receipt_says_who_and_when(Config) ->
    open(Config),
    ?assertEqual([], sexton:erasures(db)),
    {Tick, Before} = {sexton:tick(?T), os:system_time(millisecond)},
    {ok, #{id := Id, hlc := Hlc, members := Members, unverified := []} = Receipt} = sexton:erase(db, [{?T, ?R, ?K}]),
    [{Name, At}] = maps:to_list(Members),
    ?assertEqual({16, status(name)}, {byte_size(Id), Name}),
    ?assert(Tick < Hlc andalso Hlc < sexton:tick(?T)),
    ?assert(Before =< At andalso At =< os:system_time(millisecond)),
    ?assertEqual({[Receipt#{waiting_for => []}], #{}}, {sexton:erasures(db), status(erasures)}),
    ?assertNotMatch({ok, #{id := Id}}, sexton:erase(db, [{?T, ?R, ?K}])).

an_id_erases_once(Config) ->
    open(Config),
    Erase = fun() -> sexton:erase(db, [{?T, ?R, ?K}], #{id => {ticket, 7}}) end,
    {ok, #{id := {ticket, 7}}} = Receipt = Erase(),
    ok = sexton:put(?T, ?R, ?K, signed_up_again),
    ?assertEqual({Receipt, signed_up_again}, {Erase(), value(?T, ?K)}).

erasures_may_run_together(Config) ->
    open(Config),
    each_key(?T, 100, fun(N) -> {set, N} end),
    Erase = fun(N) -> sexton_case:in_background(fun() -> sexton:erase(db, [{?T, ?R, key(N)}], #{id => N}) end) end,
    Callers = [{N, Erase(N)} || N <- lists:seq(1, 50) ++ [1, 2]],
    [?assertMatch({ok, #{id := N}}, sexton_case:result(Caller)) || {N, Caller} <- Callers],
    ?assertEqual({50, 50}, {length(sexton:erasures(db)), length(pairs(sexton:list(?T, ?R)))}).

a_snapshot_that_reads_the_key_is_waited_for(Config) ->
    open(Config),
    ok = sexton:snapshot(db, blameless),
    hold_an_erasure(<<"value">>),
    ?assertEqual(not_found, value(?VERSIONED, ?K)),
    ?assertMatch({ok, {<<"value">>, _}}, sexton:read(?VERSIONED, ?R, ?K, #{snapshot => audit})),
    ?assertMatch(#{ticket := #{since := _, waiting_for := [{snapshot, audit}]}}, status(erasures)),
    assert_mentions(["ticket", "audit", "release_snapshot"], sexton:explain(db)),
    ?assertMatch({ok, _}, sexton:erase(db, [{?T, ?R, ?K}]), "it holds up no other erasure"),
    release_and_finish(),
    ?assertEqual({ok, []}, sexton:versions(?VERSIONED, ?R, ?K)).

other_snapshots_hold_nothing(Config) ->
    open(Config),
    ok = sexton:put(?VERSIONED, ?R, <<"other">>, 1),
    ok = sexton:snapshot(db, before_the_key),
    [ok = sexton:put(Table, ?R, Key, 2) || Table <- [?T, ?VERSIONED], Key <- [?K, <<"other">>]],
    ?assertMatch({ok, _}, sexton:erase(db, [{?VERSIONED, ?R, ?K}])),
    ok = sexton:snapshot(db, not_of_plain_tables),
    ?assertMatch({ok, _}, sexton:erase(db, [{?T, ?R, ?K}])),
    ?assertMatch({ok, {1, _}}, sexton:read(?VERSIONED, ?R, <<"other">>, #{snapshot => before_the_key})).

subscribers_see_a_range_delete(Config) ->
    open(Config),
    {ok, Ref} = sexton:subscribe(?T),
    {ok, _} = sexton:erase(db, [{?T, ?R, <<"a">>}]),
    ?assertMatch(#{op := {delete_range, <<"a">>, <<"a", 0>>}}, receive {sexton, Ref, Change} -> Change end).

%%% Files

a_key_leaves_every_generation_of_files(Config) ->
    Secret = secret(),
    [
        begin
            reopen(Config),
            each_key(?T, 2000, fun(_) -> {set, Round} end),
            ok = sexton:put(?T, ?R, Secret, {Round, Secret})
        end
     || Round <- [1, 2, 3]
    ],
    assert_erases(Config, Secret, [{?T, ?R, Secret}]),
    Receipts = sexton:erasures(db),
    reopen(Config),
    ?assertEqual({[], Receipts}, {files_holding(Secret, dir(Config)), sexton:erasures(db)}),
    ?assertEqual([{key(N), 3} || N <- lists:seq(1, 2000)], pairs(sexton:list(?T, ?R))).

a_realm_and_the_bounds_of_a_range_leave_too(Config) ->
    open(Config),
    Secret = secret(),
    ok = sexton:put(?T, Secret, ?K, 1),
    ok = sexton:apply({db, aw_set}, ?R, <<Secret/binary, "/1">>, {add, 1}),
    reopen(Config),
    assert_erases(Config, Secret, [{?T, Secret}, {{db, aw_set}, ?R, <<Secret/binary, "/">>, <<Secret/binary, "0">>}]).

what_was_deleted_or_has_expired_leaves_too(Config) ->
    Removals = [
        fun(Key) -> sexton:delete(?T, ?R, Key) end,
        fun(Key) -> sexton:delete_range(?T, ?R, Key, <<Key/binary, 0>>) end,
        fun(Key) -> sexton:put(?T, ?R, Key, Key, #{ttl => 1}) end,
        fun(Key) -> sexton:put(?T, ?R, Key, Key, #{ttl => ?YEAR}) end,
        fun(Key) -> sexton:put(?T, ?R, Key, Key, #{ttl => ?YEAR}), sexton:put(?T, ?R, Key, 1) end
    ],
    [
        begin
            Secret = secret(),
            reopen(Config),
            ok = sexton:put(?T, ?R, Secret, Secret),
            ok = Remove(Secret),
            reopen(Config),
            [{ok, _} = sexton:reclaim(db) || Swept],
            assert_erases(Config, Secret, [{?T, ?R, Secret}])
        end
     || Remove <- Removals, Swept <- [false, true]
    ].

buffered_writes_leave_too(Config) ->
    open(Config, #{durability => buffered}),
    Secret = secret(),
    ok = sexton:put(?T, ?R, Secret, Secret),
    assert_erases(Config, Secret, [{?T, ?R, Secret}]).

an_unfinished_erasure_outlives_a_restart(Config) ->
    open(Config),
    Secret = secret(),
    hold_an_erasure(Secret),
    reopen(Config),
    ?assertMatch([#{id := ticket, waiting_for := [{snapshot, audit}]}], sexton:erasures(db)),
    ?assertNotEqual([], files_holding(Secret, dir(Config))),
    release_and_finish(),
    ?assertEqual([], files_holding(Secret, dir(Config))).

%% RocksDB writes both files before it switches to a new manifest.
a_manifest_that_a_crash_left_goes_too(Config) ->
    open(Config),
    Secret = secret(),
    ok = sexton:put(?T, ?R, ?K, Secret),
    [ok = file:write_file(filename:join(dir(Config), File), Secret) || File <- ["MANIFEST-000099", "000099.dbtmp"]],
    reopen(Config),
    assert_erases(Config, Secret, [{?T, ?R, ?K}]).

an_earlier_backup_keeps_the_data(Config) ->
    open(Config),
    Secret = secret(),
    ok = sexton:put(?T, ?R, ?K, Secret),
    ok = sexton:backup(db, dir(Config, "earlier")),
    assert_erases(Config, Secret, [{?T, ?R, ?K}]),
    Receipts = sexton:erasures(db),
    ok = sexton:backup(db, dir(Config, "later")),
    ?assertEqual([], files_holding(Secret, dir(Config, "later"))),
    sexton_case:reopen(Config, #{dir => dir(Config, "later"), read_only => true}),
    ?assertEqual(Receipts, sexton:erasures(db)),
    ?assertEqual({error, read_only}, sexton:erase(db, [{?T, ?R}])),
    ok = sexton:restore(dir(Config, "earlier"), dir(Config, "restored")),
    sexton_case:reopen(Config, #{dir => dir(Config, "restored")}),
    ?assertEqual({Secret, []}, {value(?T, ?K), sexton:erasures(db)}).

%%% Stalls and refusals

an_absent_member_is_waited_for(Config) ->
    open(Config, #{member_name => a, members => [a, absentee]}),
    ok = sexton:put(?T, ?R, ?K, 1),
    Erase = fun(Timeout) -> sexton:erase(db, [{?T, ?R, ?K}], #{id => ticket, timeout => Timeout}) end,
    {error, {waiting_for, ticket, Names} = Reason} = Erase(200),
    ?assertEqual({[absentee], not_found}, {Names, value(?T, ?K)}),
    [assert_mentions(["ticket", "absentee"], Text) || Text <- [sexton:format_error(Reason), sexton:explain(db)]].

bad_erasures_are_refused(Config) ->
    open(Config),
    ok = sexton:put(?T, ?R, ?K, 1),
    Good = {?T, ?R, ?K},
    ?assertBadarg("list", sexton:erase(db, Good)),
    ?assertBadarg("list", sexton:erase(db, [Good, {?T, ?R, <<>>, infinity, extra}])),
    ?assertBadarg("key", sexton:erase(db, [Good, {?T, ?R, key}])),
    ?assertBadarg("realm", sexton:erase(db, [Good, {?T, realm}])),
    ?assertBadarg("fun", sexton:erase(db, [Good], #{id => fun erlang:self/0})),
    ?assertMatch({error, {too_large, _, 1024}}, sexton:erase(db, [Good], #{id => <<0:16384>>})),
    ?assertEqual({error, {unknown_option, w}}, sexton:erase(db, [Good], #{w => all})),
    ?assertEqual({error, {bad_option, timeout, soon}}, sexton:erase(db, [Good], #{timeout => soon})),
    ?assertEqual({error, {no_such_table, u}}, sexton:erase(db, [Good, {{db, u}, ?R}])),
    {ok, _} = sexton:open(other, #{storage => memory, tables => [lww_register]}),
    ?assertEqual({error, several_databases}, sexton:erase(db, [{{other, lww_register}, ?R}])),
    ?assertEqual({1, []}, {value(?T, ?K), sexton:erasures(db)}),
    Longest = binary:copy(<<"k">>, 16384),
    ok = sexton:put(?T, ?R, Longest, 1),
    ?assertMatch({{ok, _}, not_found}, {sexton:erase(db, [{?T, ?R, Longest}]), value(?T, Longest)}).

open(Config) ->
    open(Config, #{}).

open(Config, Options) ->
    Tables = (sexton_samples:tables())#{versioned => #{versions => #{}}},
    sexton_case:open(Config, Options#{compression => none, tables => Tables, sync_interval => infinity}).

reopen(Config) ->
    ok = sexton:close(db),
    open(Config).

assert_erases(Config, Secret, Targets) ->
    ?assertNotEqual([], files_holding(Secret, dir(Config))),
    ?assertMatch({ok, _}, sexton:erase(db, Targets)),
    ?assertEqual([], files_holding(Secret, dir(Config))).

hold_an_erasure(Value) ->
    ok = sexton:put(?VERSIONED, ?R, ?K, Value),
    ok = sexton:snapshot(db, audit),
    Erase = fun() -> sexton:erase(db, [{?VERSIONED, ?R, ?K}], #{id => ticket, timeout => 100}) end,
    until(fun() -> Result = Erase(), Result =:= {error, {waiting_for, ticket, [{snapshot, audit}]}} orelse Result end).

%% No timer runs, and nobody asks again.
release_and_finish() ->
    ok = sexton:release_snapshot(db, audit),
    until(fun() -> status(erasures) =:= #{} end),
    ?assertMatch([#{waiting_for := []}], [Receipt || #{id := ticket} = Receipt <- sexton:erasures(db)]).
