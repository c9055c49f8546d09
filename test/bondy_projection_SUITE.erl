%% What Bondy's behaviours ask of an adapter and a topology, and the calls that Sexton adds.
-module(bondy_projection_SUITE).
-compile([export_all, nowarn_export_all]).

-include("sexton_test.hrl").

-import(bondy_frames, [frame/2, frame/3, set/2, cleared/1, counter/2, ew_flag/2, dw_flag/2]).
-import(sexton_case, [dir/1, dir/2, key/1, elsewhere/1, in_background/1, result/1]).
-import(sexton_nodes, [until/1]).

-define(P, sexton_bondy_projection).
-define(T, sexton_bondy_topology).
-define(B, <<"users">>).
-define(USERS, {entity, ?B}).

all() -> [{group, Group} || {Group, _, _} <- groups()].

groups() ->
    [
        {callbacks, [], [
            frames_come_back_as_given, last_write_in_a_batch_wins, head_reads_the_column_asked_for,
            refused_batch_writes_nothing, range_is_half_open_within_a_bucket, range_fills_its_page,
            cell_keys_follow_the_scope, pages_are_slices_of_the_listing, clear_wipes_one_index,
            readers_see_whole_batches, malformed_arguments_raise
        ]},
        {lifecycle, [], [
            reopen_keeps_cells, writes_survive_a_killed_vm, closed_handle_is_dead, dead_owner_frees_the_directory,
            dropped_handle_frees_the_directory, close_under_load, directories_are_not_mistaken, bad_options_are_named
        ]},
        {sweep, [], [
            sweep_discards_only_emptied_cells_of_the_type, sweep_keeps_what_it_cannot_read, sweep_stays_below_the_point,
            sweep_stays_in_scope, sweep_follows_the_garbage, sweep_resumes, sweep_never_takes_a_concurrent_put
        ]},
        {topology, [], [
            tables_share_shards, buckets_keep_realms_and_tables_apart, shutdown_frees_the_shards,
            failed_open_frees_the_shards
        ]},
        {stability, [], [stability_examples, stability_matches_a_walk_of_the_log]}
    ].

init_per_testcase(_, Config) -> sexton_case:setup(Config).

end_per_testcase(_, Config) ->
    [?P:close(Handle) || {{opened, Handle}, _} <- get()],
    sexton_case:cleanup(Config).

%%% Callbacks

frames_come_back_as_given(Config) ->
    Frames = [
        set(1, #{name => <<"alice">>}), cleared(2), frame(3, <<"state">>), frame(4, <<>>, <<>>),
        frame(5, <<"a">>, <<"longer">>), set(6, rand:bytes(1 bsl 20)), <<>>, <<1>>, <<"no frame at all">>
    ],
    LongKey = {<<0>>, binary:copy(<<0>>, 70000), set(7, long)},
    Cells = [LongKey | [{?B, key(N), F} || {N, F} <- lists:enumerate(Frames)]],
    Check = fun(Handle) ->
        %% Twice, since the first read fills the cache.
        [?assertEqual({ok, Frame}, ?P:get(Handle, Bucket, Key)) || _ <- [1, 2], {Bucket, Key, Frame} <- Cells],
        ?assertEqual(not_found, ?P:get(Handle, <<"other">>, key(1))),
        ?assertEqual({ok, [{Key, Frame} || {?B, Key, Frame} <- Cells]}, ?P:range(Handle, ?B, <<>>, infinity, #{})),
        ok = ?P:close(Handle)
    end,
    Check(filled(Config, Cells)),
    Check(open(Config)).

last_write_in_a_batch_wins(Config) ->
    Handle = open(Config),
    not_found = ?P:get(Handle, ?B, ?K),
    ok = ?P:put_batch(Handle, []),
    ok = ?P:put_batch(Handle, [{?B, ?K, set(2, old)}, {?B, ?K, set(1, new)}]),
    ?assertEqual({ok, set(1, new)}, ?P:get(Handle, ?B, ?K)),
    ok = ?P:write_batch(Handle, [{?B, <<"a">>, set(3, a)}, {?B, <<"b">>, set(3, b)}], [{?B, ?K}, {?B, <<"b">>}]),
    ?assertEqual([{?B, <<"a">>}], ?P:cell_keys(Handle, ?USERS)),
    [ok = ?P:delete(Handle, ?B, <<"a">>) || _ <- [1, 2]],
    ?assertEqual([not_found], lists:usort([?P:get(Handle, ?B, Key) || Key <- [?K, <<"a">>, <<"b">>]])).

head_reads_the_column_asked_for(Config) ->
    Handle = filled(Config, [{?B, <<"both">>, frame(7, <<"s">>, <<"v">>)}, {?B, <<"state">>, frame(8, <<"s">>)}]),
    Head = fun(Key, Column) -> ?P:head(Handle, ?B, Key, #{value_column => Column}) end,
    ?assertEqual({ok, <<8:16, 7:64, "v">>}, Head(<<"both">>, true)),
    ?assertEqual({ok, <<8:16, 8:64, "s">>}, Head(<<"state">>, false)),
    ?assertEqual([not_found, not_found], [Head(<<"state">>, true), Head(?K, false)]).

refused_batch_writes_nothing(Config) ->
    Handle = open(Config),
    Good = {?B, ?K, set(1, a)},
    ?assertEqual({error, {too_large, key, 1 bsl 20}}, ?P:put_batch(Handle, [Good, {?B, <<0:(8 bsl 20)>>, <<>>}])),
    ?assertBadarg("binaries", ?P:write_batch(Handle, [Good], [{?B, key}])),
    ?assertEqual(not_found, ?P:get(Handle, ?B, ?K)).

range_is_half_open_within_a_bucket(Config) ->
    Handle = filled(Config, [{Bucket, Key, set(1, {Bucket, Key})} || Bucket <- awkward(), Key <- awkward()]),
    [
        ?assertEqual(
            {ok, [{Key, set(1, {Bucket, Key})} || Key <- awkward(), Key >= Low, High =:= infinity orelse Key < High]},
            ?P:range(Handle, Bucket, Low, High, #{shard => 3})
        )
     || Bucket <- awkward(), Low <- awkward(), High <- [infinity | awkward()]
    ].

%% Bondy takes a short page for the last, so a page may not end early because its frames are large.
range_fills_its_page(Config) ->
    Handle = filled(Config, [{?B, key(N), set(1, <<0:80000>>)} || N <- lists:seq(1, 1200)]),
    Count = fun(Options) -> length(element(2, ?P:range(Handle, ?B, <<>>, infinity, Options))) end,
    ?assertEqual([1000, 1, 1100, 1200], [Count(#{}) | [Count(#{limit => Limit}) || Limit <- [1, 1100, 1 bsl 70]]]).

cell_keys_follow_the_scope(Config) ->
    Users = [<<"r/users">>, ?B],
    Others = [<<"r/superusers">>, <<"users2">>],
    Hidden = [<<"$idx_intent">>, <<"users/$idx/by_name">>, <<"r/groups/$idx/users">>],
    Handle = filled(Config, [{Bucket, ?K, set(1, a)} || Bucket <- Users ++ Others ++ Hidden]),
    ?assertEqual(Users, buckets(Handle, ?USERS)),
    ?assertEqual(lists:sort(Users ++ Others), buckets(Handle, all_primary)),
    ?assertEqual([?B], buckets(Handle, {bucket, ?B})).

pages_are_slices_of_the_listing(Config) ->
    Cells = [{Bucket, Key} || Bucket <- awkward(), Key <- awkward()],
    Handle = filled(Config, [{Bucket, Key, set(1, a)} || {Bucket, Key} <- Cells]),
    ?assertEqual(Cells, ?P:cell_keys(Handle, all_primary)),
    [
        ?assertEqual(
            lists:sublist([Cell || Cell <- Cells, Cell > Cursor], Limit),
            ?P:cell_keys(Handle, all_primary, #{cursor => Cursor, limit => Limit})
        )
     || Cursor <- [undefined, {<<"absent">>, <<>>} | Cells], Limit <- [1, 11, 1000]
    ].

clear_wipes_one_index(Config) ->
    Own = [<<"r/users/$idx/name">>, <<"users/$idx/name">>],
    Siblings = [<<"groups/$idx/name">>, <<"superusers/$idx/name">>],
    Rest = [<<"name">>, ?B, <<"users/$idx/name2">>, <<"users/$idx/surname">>],
    Handle = filled(Config, [{Bucket, ?K, frame(1, <<>>)} || Bucket <- Own ++ Siblings ++ Rest]),
    Left = fun() -> [Bucket || Bucket <- Own ++ Siblings ++ Rest, ?P:get(Handle, Bucket, ?K) =/= not_found] end,
    ok = ?P:clear(Handle, {entity, ?B, name}),
    ?assertEqual(Siblings ++ Rest, Left()),
    ok = ?P:clear(Handle, {suffix, name}),
    ?assertEqual(Rest, Left()).

readers_see_whole_batches(Config) ->
    Batch = fun(N) -> [{?B, <<"a">>, frame(N, <<>>)}, {?B, <<"b">>, frame(N, <<>>)}] end,
    Handle = filled(Config, Batch(0)),
    Last = frame(5000, <<>>),
    Read = fun Read() ->
        [{ok, First}, {ok, Second}, {ok, Third}] = [?P:get(Handle, ?B, Key) || Key <- [<<"a">>, <<"b">>, <<"a">>]],
        ?assert(First =< Second andalso Second =< Third),
        {ok, [{_, Same}, {_, Same}]} = ?P:range(Handle, ?B, <<>>, infinity, #{}),
        First =:= Last orelse Read()
    end,
    Readers = [in_background(Read) || _ <- [1, 2, 3]],
    [ok = ?P:put_batch(Handle, Batch(N)) || N <- lists:seq(1, 5000)],
    lists:foreach(fun sexton_case:result/1, Readers).

malformed_arguments_raise(Config) ->
    Handle = open(Config),
    ?assertBadarg("handle", ?P:get(make_ref(), ?B, ?K)),
    ?assertBadarg("binaries", ?P:get(Handle, users, ?K)),
    ?assertBadarg("list", ?P:put_batch(Handle, [{?B, ?K, <<>>} | more])),
    ?assertBadarg("binaries", ?P:range(Handle, ?B, <<>>, last, #{})),
    ?assertBadarg("limit", ?P:range(Handle, ?B, <<>>, infinity, #{limit => -1})),
    ?assertBadarg("value_column", ?P:head(Handle, ?B, ?K, #{})),
    ?assertBadarg("cursor", ?P:cell_keys(Handle, ?USERS, #{cursor => ?K})),
    ?assertBadarg("scope", ?P:clear(Handle, ?USERS)),
    ?assertBadarg("scope", ?P:sweep(Handle, {suffix, <<"name">>}, lww_register, 1)),
    ?assertBadarg("timestamp", ?P:sweep(Handle, ?USERS, lww_register, infinity)),
    ?assertBadarg("frontiers", sexton_bondy:stability_point([#{origin => 1}], [], 1)),
    ?assertBadarg("events", sexton_bondy:stability_point([#{}], [{1, <<>>, 1} | more], 1)).

%%% Lifecycle

reopen_keeps_cells(Config) ->
    Before = filled(Config, [{?B, <<"live">>, set(1, a)}, {?B, <<"dead">>, cleared(2)}, {?B, <<"gone">>, set(3, b)}]),
    ok = ?P:delete(Before, ?B, <<"gone">>),
    ?assertEqual({error, dir_in_use}, try_open(Config, #{})),
    ok = ?P:close(Before),
    Handle = open(Config),
    ?assertMatch(#{backend := sexton, state := open, format := 1, shard := 0}, ?P:info(Handle)),
    ?assertEqual([<<"dead">>], swept(Handle, lww_register, 9)),
    ?assertEqual([{?B, <<"live">>}], ?P:cell_keys(Handle, ?USERS)).

writes_survive_a_killed_vm(Config) ->
    ok = sexton_case:in_own_vm(fun() ->
        {ok, Handle} = try_open(Config, #{owner => whereis(init)}),
        persistent_term:put(?MODULE, Handle),
        ok = ?P:put_batch(Handle, [{?B, <<"synced">>, set(1, a)}]),
        ok = ?P:sync(Handle),
        ?P:put_batch(Handle, [{?B, <<"unsynced">>, set(2, b)}])
    end),
    ?assertEqual([{?B, <<"synced">>}, {?B, <<"unsynced">>}], ?P:cell_keys(open(Config), ?USERS)).

closed_handle_is_dead(Config) ->
    Handle = filled(Config, [{?B, ?K, set(1, a)}]),
    [ok = ?P:close(Handle) || _ <- [1, 2]],
    ?assertBadarg("closed", ?P:get(Handle, ?B, ?K)),
    ?assertBadarg("closed", ?P:delete(Handle, ?B, ?K)),
    ?assertBadarg("closed", ?P:cell_keys(Handle, ?USERS)),
    ?assertBadarg("closed", ?P:clear(Handle, {suffix, name})),
    ?assertEqual([{error, closed}], lists:usort([
        ?P:put_batch(Handle, []), ?P:sync(Handle), ?P:range(Handle, ?B, <<>>, infinity, #{}),
        ?P:sweep(Handle, ?USERS, ew_flag, 1)
    ])),
    ?assertMatch(#{state := closed}, ?P:info(Handle)).

dead_owner_frees_the_directory(Config) ->
    Handles = [elsewhere(fun() -> filled(Config, [{?B, key(N), set(N, a)}]) end) || N <- lists:seq(1, 10)],
    %% No open follows the last owner's death, so only the monitor can close its handle.
    until(fun() -> map_get(state, ?P:info(lists:last(Handles))) =:= closed end),
    ?assertEqual(10, length(?P:cell_keys(open(Config), ?USERS))).

dropped_handle_frees_the_directory(Config) ->
    Owner = self(),
    ok = elsewhere(fun() -> element(1, try_open(Config, #{owner => Owner})) end),
    %% The VM runs a resource's destructor a little after its last holder has gone.
    until(fun() ->
        case try_open(Config, #{}) of
            {ok, Handle} -> ok = ?P:close(Handle), true;
            {error, dir_in_use} -> dir_in_use
        end
    end).

close_under_load(Config) ->
    Handle = open(Config),
    Parent = self(),
    Work = fun Work(Bucket, N) ->
        _ = N =:= 100 andalso (Parent ! busy),
        case {?P:put_batch(Handle, [{Bucket, key(N), set(N, a)}]), ?P:range(Handle, Bucket, key(N), infinity, #{})} of
            {ok, _} -> Work(Bucket, N + 1);
            {{error, closed}, {error, closed}} -> N - 1
        end
    end,
    Workers = [in_background(fun() -> Work(key(N), 1) end) || N <- [1, 2, 3]],
    [receive busy -> ok end || _ <- Workers],
    ok = ?P:close(Handle),
    Written = lists:sum(lists:map(fun sexton_case:result/1, Workers)),
    ?assertEqual(Written, length(?P:cell_keys(open(Config), all_primary))).

directories_are_not_mistaken(Config) ->
    ok = ?P:close(open(Config)),
    ?assertEqual({error, not_a_database}, sexton:open(db, #{dir => dir(Config)})),
    ?assertEqual({error, not_a_database}, sexton:destroy(dir(Config))),
    {ok, _} = sexton:open(db, #{dir => dir(Config, "database")}),
    ok = sexton:close(db),
    ok = filelib:ensure_path(dir(Config, "leveled/journal")),
    Others = [dir(Config, "database"), dir(Config, "leveled")],
    [?assertEqual({error, not_a_projection}, try_open(Config, #{dir => Dir})) || Dir <- Others].

bad_options_are_named(Config) ->
    ?assertEqual({error, {missing_option, dir}}, ?P:open(ns, primary, 0, #{})),
    ?assertEqual({error, {missing_option, dir}}, ?T:init(main, #{})),
    ?assertEqual({error, {unknown_option, bookie}}, try_open(Config, #{bookie => self()})),
    ?assertEqual({error, {bad_option, owner, me}}, try_open(Config, #{owner => me})),
    ?assertEqual({error, {bad_option, memory_budget, 1}}, try_open(Config, #{memory_budget => 1})),
    ?assertEqual({error, closed}, try_open(Config, #{owner => elsewhere(fun erlang:self/0)})),
    Handle = open(Config),
    ?assertEqual({error, {unknown_option, limit}}, ?P:sweep(Handle, ?USERS, ew_flag, 1, #{limit => 1})),
    ?assertEqual({error, {bad_option, max_cells, 0}}, ?P:sweep(Handle, ?USERS, ew_flag, 1, #{max_cells => 0})).

%%% Sweep

sweep_discards_only_emptied_cells_of_the_type(Config) ->
    Cells = [
        {<<"cleared">>, cleared(1)},
        {<<"cleared, OTP 25">>, frame(1, <<2, 1:64>>, <<131, 100, 9:16, "undefined">>)},
        {<<"cleared, OTP 26">>, frame(1, <<2, 1:64>>, <<131, 119, 9, "undefined">>)},
        {<<"zero">>, counter(1, [{5, 2}, {0, 3}])},
        {<<"ew">>, ew_flag(1, false)},
        {<<"dw">>, dw_flag(1, false)}
    ],
    Live = [set(1, undefined), set(1, false), set(1, 0), counter(1, [{5, 2}]), ew_flag(1, true), dw_flag(1, true)],
    All = [{?B, Key, Frame} || {Key, Frame} <- Cells ++ [{key(N), Frame} || {N, Frame} <- lists:enumerate(Live)]],
    Handle = open(Config),
    Sweep = fun(Crdt) -> ok = ?P:put_batch(Handle, All), swept(Handle, Crdt, 2) end,
    ?assertEqual([<<"cleared">>, <<"cleared, OTP 25">>, <<"cleared, OTP 26">>], Sweep(lww_register)),
    ?assertEqual([<<"zero">>], Sweep(bondy_oplog_crdt_pn_counter)),
    [?assertEqual([<<"dw">>, <<"ew">>], Sweep(Flag)) || Flag <- [ew_flag, dw_flag]],
    ?assertMatch({ok, #{discarded := 0, skipped := 4}, done}, ?P:sweep(Handle, ?USERS, ew_flag, 2)),
    [
        ?assertEqual({error, {unsupported, Crdt}}, ?P:sweep(Handle, ?USERS, Crdt, 2))
     || Crdt <- [g_counter, bondy_oplog_crdt_struct, bondy_oplog_crdt_owned_reading, undefined]
    ].

sweep_keeps_what_it_cannot_read(Config) ->
    <<_, _, Rest/binary>> = Whole = cleared(1),
    {_, Unbalanced, _} = bondy_frames:columns(counter(1, [{1, 0}])),
    Frames = [
        <<3, 128, Rest/binary>>, <<2, 129, Rest/binary>>, <<Whole/binary, 0>>, frame(1, <<2, 1:64>>),
        frame(1, <<2, 99:64>>, term_to_binary(undefined)), frame(1, Unbalanced, term_to_binary(0)),
        frame(1, <<2, (term_to_binary({[], [], 1}))/binary>>, term_to_binary(false))
        | [binary:part(Whole, 0, Size) || Size <- lists:seq(0, byte_size(Whole) - 1)]
    ],
    Handle = filled(Config, [{?B, key(N), Frame} || {N, Frame} <- lists:enumerate(Frames)]),
    [?assertEqual([], swept(Handle, Crdt, 50)) || Crdt <- [lww_register, pn_counter, ew_flag]].

sweep_stays_below_the_point(Config) ->
    Handle = filled(Config, [{?B, key(N), cleared(N)} || N <- [4, 5, 6]]),
    ok = ?P:put_batch(Handle, [{?B, key(4), cleared(7)}]),
    ?assertEqual([[], [key(5)], [key(4), key(6)]], [swept(Handle, lww_register, Point) || Point <- [5, 6, 8]]).

sweep_stays_in_scope(Config) ->
    Handle = filled(Config, [{Bucket, ?K, cleared(1)} || Bucket <- [<<"a/users">>, <<"groups">>, <<"r/users">>, ?B]]),
    {ok, _, done} = ?P:sweep(Handle, {bucket, <<"r/users">>}, lww_register, 2),
    ?assertEqual([<<"a/users">>, <<"groups">>, ?B], buckets(Handle, all_primary)),
    {ok, _, done} = ?P:sweep(Handle, ?USERS, lww_register, 2),
    ?assertEqual([<<"groups">>], buckets(Handle, all_primary)).

sweep_follows_the_garbage(Config) ->
    Handle = filled(Config, [{?B, key(N), set(1, N)} || N <- lists:seq(1, 5000)]),
    ok = ?P:put_batch(Handle, [{?B, key(N), cleared(2)} || N <- [10, 20, 30]]),
    ok = ?P:write_batch(Handle, [{?B, key(10), set(3, revived)}], [{?B, key(20)}]),
    ?assertEqual(
        {ok, #{scanned => 2, discarded => 1, rewritten => 0, skipped => 0}, done},
        ?P:sweep(Handle, ?USERS, lww_register, 9)
    ),
    ?assertEqual({ok, set(3, revived)}, ?P:get(Handle, ?B, key(10))),
    ?assertMatch({ok, #{scanned := 0}, done}, ?P:sweep(Handle, ?USERS, lww_register, 9)).

%% The cells that stay must not make a bounded pass start over.
sweep_resumes(Config) ->
    Cells = [{<<Realm, "/users">>, key(N), cleared(1 + N rem 2)} || Realm <- "abc", N <- lists:seq(1, 600)],
    Handle = filled(Config, Cells),
    Pass = fun Pass(Cursor) ->
        case ?P:sweep(Handle, ?USERS, lww_register, 2, #{max_cells => 600, cursor => Cursor}) of
            {ok, #{scanned := Scanned}, {resume, Next}} -> [Scanned | Pass(Next)];
            {ok, #{scanned := Scanned}, done} -> [Scanned]
        end
    end,
    ?assertEqual([600, 600, 600], Pass(undefined)),
    ?assertEqual([{Bucket, Key} || {Bucket, Key, Frame} <- Cells, Frame =:= cleared(2)], ?P:cell_keys(Handle, ?USERS)),
    ?assertEqual(900, length(swept(Handle, lww_register, 3))).

sweep_never_takes_a_concurrent_put(Config) ->
    Handle = open(Config),
    Sweep = fun Sweep(Total) ->
        {ok, #{discarded := Discarded}, done} = ?P:sweep(Handle, ?USERS, lww_register, 2),
        receive stop -> Total after 0 -> Sweep(Total + Discarded) end
    end,
    {Pid, _} = Sweeper = in_background(fun() -> Sweep(0) end),
    Rounds = [[key(Round * 50 + N) || N <- lists:seq(1, 50)] || Round <- lists:seq(1, 400)],
    Frames = [cleared(1), set(3, back)],
    [ok = ?P:put_batch(Handle, [{?B, Key, Frame} || Key <- Keys]) || Keys <- Rounds, Frame <- Frames],
    Pid ! stop,
    ct:log("The sweep got between the two puts for ~b cells", [result(Sweeper)]),
    ?assertEqual([], [Key || Key <- lists:append(Rounds), ?P:get(Handle, ?B, Key) =/= {ok, set(3, back)}]).

%%% Topology. As Bondy does, each case passes the state from `init/2' to every call.

tables_share_shards(Config) ->
    {ok, State} = ?T:init(main, #{dir => dir(Config), memory_budget => 8 bsl 20}),
    Openers = [in_background(fun() -> table(Name, 4, State) end) || Name <- [users, groups]],
    [Users, Groups] = lists:map(fun sexton_case:result/1, Openers),
    ok = ?P:put_batch(shard(2, Users), [{?B, ?K, set(1, a)}]),
    {ok, undefined} = ?T:close_table(Users, undefined),
    ?assertEqual([2], [Shard || Shard <- [0, 1, 2, 3], ?P:get(shard(Shard, Groups), ?B, ?K) =/= not_found]),
    ?assertMatch(#{memory_budget := 2 bsl 20, shard := 3}, ?P:info(shard(3, Users))),
    ?assertEqual({error, {unknown_shard, 4}}, ?T:route(4, Users)),
    ?assertEqual({error, {shard_count_mismatch, [{requested, 8}, {existing, 4}]}}, ?T:open_table(more, 8, #{}, State)),
    ok = ?T:shutdown(State).

buckets_keep_realms_and_tables_apart(Config) ->
    {ok, State} = ?T:init(main, #{dir => dir(Config)}),
    [Users, Name] = [table(Table, 1, State) || Table <- [users, name]],
    Realms = [<<>>, <<"r">>, <<"r/users">>, <<"r/users/$idx">>, <<"r/users/$$idx">>, <<"$idx">>, <<0>>],
    Buckets = fun(Table, TableState) -> lists:sort([?T:bucket_for(Table, Realm, TableState) || Realm <- Realms]) end,
    {OfUsers, OfName} = {Buckets(users, Users), Buckets(name, Name)},
    Index = <<(?T:bucket_for(users, <<"r">>, Users))/binary, "/$idx/name">>,
    Handle = shard(0, Users),
    ok = ?P:put_batch(Handle, [{Bucket, ?K, set(1, a)} || Bucket <- [Index | OfUsers ++ OfName]]),
    ok = ?P:clear(Handle, ?T:index_clear_scope(name, users)),
    ?assertEqual(not_found, ?P:get(Handle, Index, ?K)),
    ?assertEqual([OfUsers, OfName], [buckets(Handle, ?T:primary_cell_scope(Table)) || Table <- [Users, Name]]),
    ?assertEqual({error, {invalid_table_name, 'r/users'}}, ?T:open_table('r/users', 1, #{}, State)),
    ok = ?T:shutdown(State).

shutdown_frees_the_shards(Config) ->
    Start = fun() -> {ok, State} = ?T:init(main, #{dir => dir(Config)}), {State, table(users, 2, State)} end,
    {Orphaned, First} = elsewhere(fun() ->
        {_, Users} = Started = Start(),
        ok = ?P:put_batch(shard(1, Users), [{?B, ?K, <<>>}]),
        Started
    end),
    {State, Second} = Start(),
    ?assertEqual({ok, <<>>}, ?P:get(shard(1, Second), ?B, ?K)),
    [ok = ?T:shutdown(Each) || Each <- [Orphaned, State, State]],
    [?assertMatch(#{state := closed}, ?P:info(shard(Shard, Table))) || Table <- [First, Second], Shard <- [0, 1]],
    ?assertEqual({error, closed}, ?T:open_table(users, 2, #{}, State)).

failed_open_frees_the_shards(Config) ->
    ok = filelib:ensure_path(dir(Config, "db/1/journal")),
    {ok, State} = ?T:init(main, #{dir => dir(Config)}),
    ?assertEqual({error, not_a_projection}, ?T:open_table(users, 2, #{}, State)),
    ok = file:del_dir_r(dir(Config, "db/1")),
    ?assertMatch({ok, _, _}, ?T:open_table(users, 2, #{}, State)),
    ok = ?T:shutdown(State).

%%% Stability

stability_examples(_) ->
    {A, B} = {<<"a">>, <<"b">>},
    Log = [{10, A, 1}, {20, B, 1}, {30, A, 2}],
    All = #{A => 2, B => 1},
    Point = fun(Frontiers) -> sexton_bondy:stability_point(Frontiers, Log, 99) end,
    ?assertEqual({ok, 99}, Point(#{n1 => All, n2 => All})),
    ?assertEqual({ok, 30}, Point(#{n1 => All, n2 => All#{A := 1}})),
    ?assertEqual({ok, 20}, Point([All, #{A => 2}])),
    ?assertEqual({ok, 99}, sexton_bondy:stability_point([All, #{A => 2}], Log, 99, [B])),
    ?assertEqual({error, no_frontier}, Point([All, #{B => 1}])),
    ?assertEqual({error, no_frontier}, Point([])),
    ?assertEqual({error, {unconfirmed, [n2]}}, Point(#{n1 => All, n2 => undefined})),
    ?assertEqual({ok, 99}, sexton_bondy:stability_point([All], [], 99)),
    ?assertEqual({error, idle}, sexton_bondy:stability_point([#{}], [], 99)).

%% The longest logs go to a dirty scheduler.
stability_matches_a_walk_of_the_log(_) ->
    _ = rand:seed(exsss, 1),
    Origins = [<<N:128>> || N <- [1, 2, 3]],
    [
        begin
            Log = [{Seq * 3 + rand:uniform(4), Origin, Seq} || Origin <- Origins, Seq <- lists:seq(1, Size)],
            Frontier = fun() -> maps:from_list([{O, rand:uniform(Size * 2)} || O <- Origins, rand:uniform(20) > 1]) end,
            Frontiers = [Frontier() || _ <- lists:seq(1, rand:uniform(3))],
            Held = fun({_, Origin, Seq}) -> lists:all(fun(Of) -> Seq =< maps:get(Origin, Of, 0) end, Frontiers) end,
            Expected =
                case lists:splitwith(Held, lists:sort(Log)) of
                    {_, []} -> {ok, 1 bsl 63};
                    {[], _} -> {error, no_frontier};
                    {_, [{Hlc, _, _} | _]} -> {ok, Hlc}
                end,
            ?assertEqual(Expected, sexton_bondy:stability_point(Frontiers, Log, 1 bsl 63))
        end
     || Size <- [1, 5, 2000], _ <- lists:seq(1, 100)
    ].

%%% Helpers

try_open(Config, Options) -> ?P:open(ns, primary, 0, maps:merge(#{dir => dir(Config)}, Options)).

open(Config) ->
    {ok, Handle} = try_open(Config, #{}),
    put({opened, Handle}, true),
    Handle.

filled(Config, Cells) ->
    Handle = open(Config),
    ok = ?P:put_batch(Handle, Cells),
    Handle.

%% Names that a careless key layout would confuse or misorder.
awkward() ->
    lists:sort([<<>>, <<0>>, <<0, 0>>, <<0, 255>>, <<1>>, <<"a">>, <<"a", 0>>, <<"ab">>, binary:copy(<<255>>, 40)]).

buckets(Handle, Scope) -> [Bucket || {Bucket, _} <- ?P:cell_keys(Handle, Scope)].

%% The keys that a whole pass took, by its count, its list and a read.
swept(Handle, Crdt, Point) ->
    Before = ?P:cell_keys(Handle, ?USERS),
    {ok, #{discarded := Count, cells := Listed}, done} = ?P:sweep(Handle, ?USERS, Crdt, Point, #{list => true}),
    Gone = [Cell || {Bucket, Key} = Cell <- Before, ?P:get(Handle, Bucket, Key) =:= not_found],
    ?assertEqual({length(Gone), Gone, Gone}, {Count, lists:sort(Listed), Before -- ?P:cell_keys(Handle, ?USERS)}),
    [Key || {_, Key} <- Gone].

table(Name, Count, State) ->
    {ok, Table, _} = ?T:open_table(Name, Count, #{}, State),
    Table.

shard(Shard, Table) ->
    {ok, ?P, Handle} = ?T:route(Shard, Table),
    Handle.
