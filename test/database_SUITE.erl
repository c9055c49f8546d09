%% A database's life on one node: options, handles, supervision, and whole directories.
-module(database_SUITE).
-compile([export_all, nowarn_export_all]).

-import(sexton_case, [dir/1, dir/2, open/1, open/2, table/1, table/2, table/3, value/2, key/1, status/1, reopen/2]).
-import(sexton_nodes, [until/1]).

-include("sexton_case_suite.hrl").

all() ->
    [
        {group, disk},
        {group, memory},
        open_starts_the_application,
        databases_in_the_environment,
        child_spec_in_the_callers_tree,
        defaults,
        options_as_keyword_list,
        ill_typed_options_are_named,
        unknown_and_missing_options_are_named,
        contradictory_options,
        malformed_arguments,
        paths,
        a_restart_finds_a_relative_directory_again,
        memory_touches_no_file,
        compression,
        one_directory_opens_once,
        unusable_directories,
        reopen_keeps_data_and_tables,
        reopen_keeps_the_clock,
        close_commits_what_is_queued,
        acknowledged_writes_survive_a_killed_vm,
        members_seed_empty_storage_only,
        seeds_never_found_a_group,
        read_only_changes_nothing,
        restore_turns_back_time,
        copies_refuse_the_wrong_directory,
        destroy,
        destroy_refuses_an_open_directory
    ].

groups() ->
    sexton_case:on_both_storages([
        a_name_opens_once,
        names_stand_for_handles,
        handles_outlive_the_opener,
        handles_outlive_the_applier,
        closed_handles_say_so,
        old_handles_do_not_reach_a_new_opening,
        a_table_is_declared_once,
        tables_option,
        databases_are_separate,
        backup_is_consistent_under_writes
    ]).

%%% Opening and closing

a_name_opens_once(Config) ->
    Db = open(Config),
    ?assertEqual({error, already_open}, sexton:open(db, #{dir => dir(Config, "second")})),
    ?assertNot(filelib:is_dir(dir(Config, "second"))),
    ?assertEqual([ok, ok, ok], [sexton:close(Closed) || Closed <- [Db, Db, db]]),
    ?assertMatch({ok, _}, sexton:open(db, #{dir => dir(Config)})).

open_starts_the_application(Config) ->
    T = table(Config, ?LWW),
    ok = sexton:put(T, ?R, ?K, kept),
    ok = application:stop(sexton),
    ?assertEqual({error, closed}, sexton:read(T, ?R, ?K)),
    ?assertEqual(kept, value(table(Config, ?LWW), ?K)),
    ?assert(lists:keymember(sexton, 1, application:which_applications())).

databases_in_the_environment(Config) ->
    Boot = fun(Databases) ->
        _ = application:load(sexton),
        _ = application:stop(sexton),
        ok = application:set_env(sexton, databases, Databases),
        try application:start(sexton) after application:set_env(sexton, databases, #{}) end
    end,
    ok = Boot(#{db => #{dir => dir(Config), tables => #{users => #{}}}, other => [{storage, memory}]}),
    ?assertEqual({[users], []}, {sexton:tables(db), sexton:tables(other)}),
    ?assertMatch({error, {{db, {unknown_option, dri}}, _}}, Boot(#{db => #{dri => dir(Config)}})).

child_spec_in_the_callers_tree(Config) ->
    [
        begin
            {ok, Supervisor} = supervisor:start_link(?MODULE, [
                sexton:child_spec(Form(#{name => db, dir => dir(Config), tables => #{hits => #{crdt => g_counter}}})),
                sexton:child_spec(Form(#{name => other, storage => memory}))
            ]),
            ?assertEqual({error, already_open}, sexton:open(other, #{storage => memory})),
            ok = sexton:counter_inc({db, hits}, ?R, ?K, 1),
            ?assertEqual(Run, value({db, hits}, ?K)),
            ok = gen_server:stop(Supervisor),
            ?assertEqual({error, closed}, sexton:read({db, hits}, ?R, ?K))
        end
     || {Run, Form} <- [{1, fun(Map) -> Map end}, {2, fun maps:to_list/1}]
    ].

init(Children) ->
    {ok, {#{}, Children}}.

%%% Options

defaults(Config) ->
    {ok, Db} = sexton:open(db, #{dir => dir(Config)}),
    Expected = #{
        name => db, storage => disk, durability => sync, read_only => false, members => [], seeds => [],
        member_name => node(), transport => disterl, automatic_leave => false, sync_interval => 500,
        compaction_interval => 1000, reclaim_interval => 10000, retirement_interval => 600000,
        memory_budget => 256 bsl 20, compression => lz4
    },
    ?assertEqual(Expected, maps:with(maps:keys(Expected), sexton:info(Db))),
    ?assertEqual({false, [node()]}, {status(cluster), sexton:members(Db)}),
    {ok, T} = sexton:open_table(Db, users, #{}),
    ?assertMatch(#{name := users, crdt := lww_register}, sexton:info(T)).

options_as_keyword_list(Config) ->
    Given = #{
        dir => dir(Config), durability => buffered, member_name => alpha, cluster => false, automatic_leave => true,
        sync_interval => infinity, compaction_interval => 77, reclaim_interval => 88, retirement_interval => infinity,
        memory_budget => 8 bsl 20, compression => none
    },
    {ok, Db} = sexton:open(db, [{tables, [{tags, [{crdt, aw_set}]}]} | maps:to_list(Given)]),
    ?assertEqual(Given, maps:with(maps:keys(Given), sexton:info(Db))),
    ?assertEqual([alpha], sexton:members(Db)),
    ?assertMatch(#{crdt := aw_set}, sexton:info({db, tags})).

ill_typed_options_are_named(Config) ->
    Intervals = [sync_interval, compaction_interval, reclaim_interval, retirement_interval],
    Bad = [
        {dir, 42}, {dir, ""}, {dir, <<"a", 0>>}, {storage, tape}, {durability, true}, {read_only, yes},
        {tables, users}, {tables, #{"users" => #{}}}, {members, a}, {members, ["a"]}, {seeds, everyone},
        {member_name, "a"}, {cluster, 1}, {transport, udp}, {automatic_leave, 0}, {memory_budget, 0},
        {memory_budget, infinity}, {compression, zstd}
        | [{Key, Value} || Key <- Intervals, Value <- [-1, 0, 1.5, never]]
    ],
    [
        ?assertEqual({error, {bad_option, Key, Value}}, sexton:open(db, maps:put(Key, Value, #{dir => dir(Config)})))
     || {Key, Value} <- Bad
    ],
    ?assertEqual(
        {error, {bad_option, crdt, queue}}, sexton:open(db, #{dir => dir(Config), tables => #{t => #{crdt => queue}}})
    ),
    ?assertNot(filelib:is_dir(dir(Config))),
    ?assertEqual({error, {bad_option, crdt, queue}}, sexton:open_table(open(Config), t, #{crdt => queue})).

unknown_and_missing_options_are_named(Config) ->
    ?assertEqual({error, {missing_option, dir}}, sexton:open(db, #{})),
    ?assertEqual({error, {unknown_option, colour}}, sexton:open(db, [{dir, dir(Config)}, {colour, red}])),
    Db = open(Config),
    ?assertEqual({error, {unknown_option, type}}, sexton:open_table(Db, t, #{type => aw_set})),
    ?assertEqual({error, {unknown_option, date}}, sexton:join(Db, node(), #{date => merge})),
    ?assertEqual([], sexton:tables(Db)).

contradictory_options(_) ->
    Open = fun(Options) -> sexton:open(db, Options#{storage => memory, member_name => a}) end,
    ?assertEqual({error, {not_a_founder, a}}, Open(#{members => [b, c]})),
    ?assertEqual({error, {conflicting_options, [storage, read_only]}}, Open(#{read_only => true})),
    ?assertEqual({error, {conflicting_options, [cluster, members]}}, Open(#{cluster => false, members => [a, b]})),
    ?assertEqual({error, {conflicting_options, [cluster, seeds]}}, Open(#{cluster => false, seeds => connected})),
    {ok, Db} = Open(#{cluster => false}),
    ?assertEqual({error, cluster_off}, sexton:join(Db, b)).

malformed_arguments(Config) ->
    ?assertBadarg("name", sexton:open("db", #{storage => memory})),
    ?assertBadarg("options", sexton:open(db, "data/db")),
    ?assertBadarg("name", sexton:child_spec(#{storage => memory})),
    ?assertBadarg("database", sexton:close("db")),
    ?assertBadarg("directory", sexton:destroy("")),
    ?assertBadarg("directory", sexton:restore(backup, dir(Config))),
    Db = open(Config),
    ?assertBadarg("directory", sexton:backup(Db, 42)),
    ?assertBadarg("name", sexton:open_table(Db, <<"users">>, #{})),
    ?assertBadarg("timeout", sexton:await_ready(Db, -1)),
    ?assertBadarg("node", sexton:join(Db, "b")),
    ?assertBadarg("name", sexton:leave(Db, "b")),
    ?assertBadarg("strays", sexton:adopt_strays(Db, some)).

%% Written under one spelling and read under another.
paths(Config) ->
    {ok, Cwd} = file:get_cwd(),
    Accented = dir(Config, "données à part"),
    Encoded = unicode:characters_to_binary(Accented, unicode, file:native_name_encoding()),
    Utf8 = dir(Config, <<"データ"/utf8>>),
    Relative = filename:join([".." || _ <- tl(filename:split(Cwd))] ++ tl(filename:split(dir(Config, "relative")))),
    [
        begin
            ok = sexton:put(table(Config, ?LWW, #{dir => Written}), ?R, ?K, Written),
            ok = sexton:close(db),
            ?assert(filelib:is_dir(Read)),
            ?assertEqual(Written, value(table(Config, ?LWW, #{dir => Read}), ?K)),
            ok = sexton:close(db)
        end
     || {Written, Read} <- [
            {dir(Config, "not/yet/there"), dir(Config, <<"not/yet/there/">>)},
            {Accented, Encoded},
            {Utf8, Utf8},
            {Relative, dir(Config, "relative")}
        ]
    ].

a_restart_finds_a_relative_directory_again(Config) ->
    sexton_case:in_own_vm(fun() ->
        ok = file:set_cwd(dir(Config, "")),
        {ok, _} = sexton:open(db, #{dir => "relative", tables => [t]}),
        ok = sexton:put({db, t}, ?R, ?K, 1),
        ok = file:set_cwd("relative"),
        Name = sexton_registry:process(db, sup),
        sexton_case:kill(whereis(Name)),
        sexton_nodes:until(fun() -> element(1, sexton:read({db, t}, ?R, ?K)) =:= ok end),
        ?assertNot(filelib:is_dir("relative"))
    end).

memory_touches_no_file(Config) ->
    ok = sexton:put(table(Config, ?LWW, #{storage => memory}), ?R, ?K, 1),
    ?assertEqual(0, status(disk_bytes)),
    ok = sexton:close(db),
    ?assertNot(filelib:is_dir(dir(Config))),
    ?assertEqual([], sexton:tables(open(Config, #{storage => memory}))).

compression(Config) ->
    Size = fun(Compression) ->
        Options = #{dir => dir(Config, Compression), compression => Compression},
        sexton_case:each_key(table(Config, ?LWW, Options), 2000, fun(_) -> {set, binary:copy(<<"ab">>, 2000)} end),
        %% Reopening moves the log, which is never compressed, into table files.
        reopen(Config, Options),
        try status(disk_bytes) after sexton:close(db) end
    end,
    ?assertMatch({Plain, Packed} when Plain > 8000000 andalso Packed < Plain / 4, {Size(none), Size(lz4)}).

members_seed_empty_storage_only(Config) ->
    ?assertEqual([a, b, c], sexton:members(open(Config, #{member_name => b, members => [c, b, a]}))),
    ?assertEqual({error, timeout}, sexton:await_ready(db, 10)),
    ok = sexton:close(db),
    ?assertEqual({error, {has_members, [a, c]}}, sexton:open(db, #{dir => dir(Config), cluster => false})),
    ?assertEqual([a, b, c], sexton:members(open(Config, #{member_name => b, members => [b, d]}))),
    reopen(Config, #{member_name => b}),
    ?assert(status(cluster)).

seeds_never_found_a_group(Config) ->
    T = table(Config, ?LWW, #{seeds => connected}),
    ?assertEqual(bootstrapping, status(state)),
    Soon = #{timeout => 10},
    ?assertEqual({error, bootstrapping}, sexton:put(T, ?R, ?K, 1, Soon)),
    ?assertEqual({error, bootstrapping}, sexton:read(T, ?R, ?K, Soon)),
    ?assertEqual({error, bootstrapping}, sexton:read({db, in_the_snapshot}, ?R, ?K, Soon)),
    ?assertEqual({error, bootstrapping}, sexton:range(T, ?R, <<>>, infinity, Soon)).

%%% Handles and tables

names_stand_for_handles(Config) ->
    T = table(Config, ?LWW),
    ok = sexton:put({db, ?LWW}, ?R, ?K, by_name),
    ?assertEqual(by_name, value(T, ?K)),
    ?assertEqual(sexton:info(T), sexton:info({db, ?LWW})),
    ?assertEqual({error, {no_such_table, nope}}, sexton:read({db, nope}, ?R, ?K)),
    ?assertEqual({error, closed}, sexton:read({other, ?LWW}, ?R, ?K)).

handles_outlive_the_opener(Config) ->
    T = sexton_case:elsewhere(fun() -> table(Config, ?LWW) end),
    ok = sexton:put(T, ?R, ?K, 1),
    ?assertEqual(1, sexton_case:elsewhere(fun() -> value(T, ?K) end)).

handles_outlive_the_applier(Config) ->
    T = table(Config, g_counter),
    [
        begin
            sexton_case:each_key(T, 100, fun(_) -> {inc, 1} end),
            ok = sexton:apply_async(T, ?R, ?K, {inc, 1}),
            sexton_case:kill_applier(),
            ?assertEqual(Round, value(T, key(100))),
            ?assertEqual(ok, sexton:await(T)),
            ?assertEqual(Round, value(T, ?K))
        end
     || Round <- lists:seq(1, 10)
    ].

closed_handles_say_so(Config) ->
    Db = open(Config),
    T = table(?LWW),
    ok = sexton:put(T, ?R, ?K, cached),
    cached = value(T, ?K),
    ok = sexton:close(Db),
    Keep = fun(_, Acc) -> Acc end,
    OnDb = [
        {open_table, [t, #{}]}, {await_ready, [0]}, {join, [b]}, {leave, [b]}, {backup, [dir(Config, "copy")]},
        {adopt_strays, [all]}, {discard_strays, [all]}, {strays, []}
        | [{F, []} || F <- [tables, info, members, sync, stability_point, reclaim, compact, retire, status, why]]
    ],
    OnTable = [
        {read, [?R, ?K]}, {put, [?R, ?K, 1]}, {delete, [?R, ?K]}, {apply_async, [?R, ?K, clear]}, {await, []},
        {apply_batch, [?R, ?K, []]}, {reconcile, [?R, ?K, 1]}, {list, [?R]}, {fold_all, [Keep, 0, #{}]}, {tick, []},
        {info, []}, {subscribe, []}, {explain, [?R, ?K]}
    ],
    [
        ?assertEqual({F, {error, closed}}, {F, apply(sexton, F, [Subject | Args])})
     || {Subjects, Calls} <- [{[Db, db], OnDb}, {[T, {db, ?LWW}], OnTable}], Subject <- Subjects, {F, Args} <- Calls
    ].

old_handles_do_not_reach_a_new_opening(Config) ->
    Old = open(Config),
    OldTable = table(?LWW),
    ok = sexton:close(Old),
    T = table(Config, ?LWW),
    ?assertEqual({error, closed}, sexton:put(OldTable, ?R, ?K, 1)),
    ?assertEqual({error, closed}, sexton:subscribe(OldTable)),
    ok = sexton:close(Old),
    ?assertEqual(not_found, value(T, ?K)).

a_table_is_declared_once(Config) ->
    Db = open(Config),
    {ok, First} = sexton:open_table(Db, tags, #{crdt => aw_set}),
    ok = sexton:apply(First, ?R, ?K, {add, a}),
    ?assertEqual({error, {crdt_mismatch, aw_set}}, sexton:open_table(Db, tags, #{crdt => rw_set})),
    {ok, Again} = sexton:open_table(db, tags, [{crdt, aw_set}]),
    ?assertEqual([a], value(Again, ?K)),
    ?assertEqual([tags], sexton:tables(Db)).

tables_option(Config) ->
    Db = open(Config, #{tables => #{users => #{}, 'été-1' => #{crdt => pn_counter}}}),
    ?assertEqual([users, 'été-1'], sexton:tables(Db)),
    ok = sexton:counter_inc({db, 'été-1'}, ?R, ?K, -2),
    ?assertEqual({-2, not_found}, {value({db, 'été-1'}, ?K), value({db, users}, ?K)}).

databases_are_separate(Config) ->
    T = table(Config, ?LWW),
    {ok, _} = sexton:open(other, #{storage => memory, tables => #{?LWW => #{}}}),
    ok = sexton:put({other, ?LWW}, ?R, ?K, 1),
    ?assertEqual({error, several_databases}, sexton:apply_many([{X, ?R, ?K, {set, 2}} || X <- [T, {other, ?LWW}]])),
    ?assertEqual(1, value({other, ?LWW}, ?K)),
    ok = sexton:close(other),
    ?assertEqual(not_found, value(T, ?K)).

%%% Directories

one_directory_opens_once(Config) ->
    T = table(Config, ?LWW),
    ok = file:make_symlink(dir(Config), dir(Config, "link")),
    [
        ?assertEqual({error, dir_in_use}, sexton:open(other, #{dir => dir(Config, Spelling)}))
     || Spelling <- ["db", "db/../db", "link"]
    ],
    ok = sexton:put(T, ?R, ?K, 1),
    ok = sexton:close(db),
    {ok, _} = sexton:open(other, #{dir => dir(Config)}),
    ?assertEqual(1, value({other, ?LWW}, ?K)).

unusable_directories(Config) ->
    ok = file:write_file(dir(Config, "file"), <<>>),
    ?assertMatch({error, {storage, _}}, sexton:open(db, #{dir => dir(Config, "file")})),
    ?assertEqual({error, not_a_database}, sexton:open(db, #{dir => dir(Config), read_only => true})),
    ?assertNot(filelib:is_dir(dir(Config))),
    ok = sexton:put(table(Config, ?LWW), ?R, ?K, 1),
    ok = sexton:close(db),
    ok = file:delete(dir(Config, "db/CURRENT")),
    Damaged = files(dir(Config)),
    ?assertMatch({error, {corrupt, _}}, sexton:open(db, #{dir => dir(Config)})),
    ?assertEqual(Damaged, files(dir(Config))).

reopen_keeps_data_and_tables(Config) ->
    T = table(Config, ?LWW),
    ok = sexton:apply(table(aw_set), ?R, ?K, {add, a}),
    sexton_case:each_key(T, 3, fun(N) -> {set, N} end),
    ok = sexton:delete(T, ?R, key(2)),
    Observe = fun() ->
        Kept = maps:with([origin, tombstones], sexton:status(db)),
        {Kept, [{Name, sexton:list({db, Name}, ?R)} || Name <- sexton:tables(db)]}
    end,
    Before = {#{tombstones := 1}, [{aw_set, {ok, [_]}}, {?LWW, {ok, [_, _]}}]} = Observe(),
    ok = sexton:close(db),
    Clash = #{dir => dir(Config), tables => #{aw_set => #{crdt => g_set}}},
    ?assertEqual({error, {crdt_mismatch, aw_set}}, sexton:open(db, Clash)),
    open(Config),
    ?assertEqual(Before, Observe()).

%% A timestamp from the future leaves the clock ahead of the wall, where only storage can keep it.
reopen_keeps_the_clock(Config) ->
    T = table(Config, ?LWW),
    ok = sexton:apply(T, ?R, ?K, {clear, sexton:tick(T) + sexton_hlc:encode(timer:minutes(4), 0)}),
    {ok, #{discarded := 1}} = sexton:reclaim(db),
    {ok, _} = sexton:compact(db),
    Last = lists:max([sexton:tick(T) || _ <- lists:seq(1, 1000)]),
    ok = sexton:close(db),
    Reopened = table(Config, ?LWW),
    ok = sexton:put(Reopened, ?R, ?K, 1),
    ?assertMatch({ok, {1, Hlc}} when Hlc > Last, sexton:read(Reopened, ?R, ?K)).

close_commits_what_is_queued(Config) ->
    T = table(Config, g_counter, #{durability => buffered}),
    [ok = sexton:apply_async(T, ?R, ?K, {inc, 1}) || _ <- lists:seq(1, 5000)],
    ok = sexton:close(db),
    ?assertEqual(5000, value(table(Config, g_counter), ?K)).

acknowledged_writes_survive_a_killed_vm(Config) ->
    Options = fun(Name) -> #{dir => dir(Config, Name), tables => #{hits => #{crdt => g_counter}}} end,
    [Node] = sexton_nodes:names(1),
    sexton_nodes:start_undistributed(Node),
    try
        sexton_nodes:call(Node, fun() ->
            {ok, _} = sexton:open(db, (Options(db))#{durability => sync}),
            {ok, _} = sexton:open(other, (Options(other))#{durability => buffered}),
            [ok = sexton:counter_inc({Name, hits}, ?R, ?K, 1) || Name <- [db, other], _ <- lists:seq(1, 50)]
        end),
        ?assertEqual({error, dir_in_use}, sexton:open(db, Options(db))),
        ?assertEqual({error, dir_in_use}, sexton:destroy(dir(Config, db)))
    after
        sexton_nodes:kill(Node)
    end,
    [{ok, _} = sexton:open(Name, Options(Name)) || Name <- [db, other]],
    ?assertEqual([50, 50], [value({Name, hits}, ?K) || Name <- [db, other]]).

read_only_changes_nothing(Config) ->
    Writable = table(Config, ?LWW),
    ok = sexton:apply_many([{Writable, ?R, ?K, {set, 1}}, {Writable, ?R, key(1), clear}]),
    ok = sexton:close(db),
    Before = files(dir(Config)),
    T = table(Config, ?LWW, #{read_only => true, reclaim_interval => 1, compaction_interval => 1}),
    ?assertMatch({ok, [{?K, 1, _}]}, sexton:list(T, ?R)),
    ?assertEqual({error, read_only}, sexton:put(T, ?R, ?K, 2)),
    ?assertEqual({error, read_only}, sexton:delete(T, ?R, ?K)),
    ?assertEqual({error, read_only}, sexton:open_table(db, new, #{})),
    ?assertEqual({error, read_only}, sexton:reclaim(db)),
    ?assertEqual({error, read_only}, sexton:compact(db)),
    ?assertEqual({1, 1}, {value(T, ?K), status(tombstones)}),
    ok = sexton:close(db),
    ?assertEqual(Before, files(dir(Config))).

backup_is_consistent_under_writes(Config) ->
    T = table(Config, g_counter, #{durability => buffered}),
    Keys = [key(N) || N <- lists:seq(1, 200)],
    Write = fun Loop() -> sexton:apply_many([{T, ?R, Key, {inc, 1}} || Key <- Keys]) =:= ok andalso Loop() end,
    Writer = sexton_case:in_background(Write),
    until(fun() -> is_integer(value(T, key(1))) end),
    Acknowledged = value(T, key(1)),
    ok = sexton:backup(db, dir(Config, "backup")),
    ok = sexton:close(db),
    false = sexton_case:result(Writer),
    {ok, _} = sexton:open(other, #{dir => dir(Config, "backup"), read_only => true}),
    Counts = lists:usort([value({other, g_counter}, Key) || Key <- Keys]),
    ?assertMatch([Count] when is_integer(Count) andalso Count >= Acknowledged, Counts).

restore_turns_back_time(Config) ->
    T = table(Config, ?LWW, #{member_name => a, members => [a, b]}),
    ok = sexton:put(T, ?R, ?K, earlier),
    ok = sexton:backup(db, dir(Config, "backup")),
    ok = sexton:apply_many([{T, ?R, ?K, clear}, {T, ?R, key(1), {set, later}}]),
    Backup = files(dir(Config, "backup")),
    ok = sexton:restore(dir(Config, "backup"), dir(Config, <<"restored">>)),
    ?assertEqual(Backup, files(dir(Config, "backup"))),
    {ok, _} = sexton:open(other, #{dir => dir(Config, "restored"), member_name => a}),
    ?assertMatch({ok, [{?K, earlier, _}]}, sexton:list({other, ?LWW}, ?R)),
    ?assertEqual([a], sexton:members(other)),
    ?assertNotEqual(status(origin), maps:get(origin, sexton:status(other))),
    ok = sexton:delete({other, ?LWW}, ?R, ?K),
    ?assertMatch({ok, #{discarded := 1}}, sexton:reclaim(other)).

copies_refuse_the_wrong_directory(Config) ->
    Db = open(Config),
    [Backup, Foreign] = [dir(Config, "backup"), foreign_directory(Config)],
    ok = sexton:backup(Db, Backup),
    [?assertEqual({error, dir_not_empty}, sexton:backup(Db, Dir)) || Dir <- [Backup, Foreign, dir(Config)]],
    [?assertEqual({error, dir_not_empty}, sexton:restore(Backup, Dir)) || Dir <- [Backup, Foreign, dir(Config)]],
    ?assertEqual({error, not_a_database}, sexton:restore(Foreign, dir(Config, "restored"))),
    ?assertNot(filelib:is_dir(dir(Config, "restored"))),
    ?assertMatch([{"notes.txt", _}], files(Foreign)).

destroy(Config) ->
    ok = sexton:close(open(Config)),
    ?assertEqual(ok, sexton:destroy(dir(Config))),
    ?assertNot(filelib:is_dir(dir(Config))),
    Foreign = foreign_directory(Config),
    [?assertEqual({error, not_a_database}, sexton:destroy(Dir)) || Dir <- [Foreign, dir(Config)]],
    ?assertMatch([{"notes.txt", _}], files(Foreign)).

destroy_refuses_an_open_directory(Config) ->
    ok = sexton:put(table(Config, ?LWW), ?R, ?K, 1),
    ?assertEqual({error, dir_in_use}, sexton:destroy(dir(Config))),
    ok = sexton:close(db),
    ?assertEqual(1, value(table(Config, ?LWW, #{read_only => true}), ?K)),
    ?assertEqual({error, dir_in_use}, sexton:destroy(dir(Config))).

foreign_directory(Config) ->
    ok = file:make_dir(dir(Config, "foreign")),
    ok = file:write_file(dir(Config, "foreign/notes.txt"), <<"mine">>),
    dir(Config, "foreign").

files(Dir) ->
    [{Name, erlang:phash2(file:read_file(filename:join(Dir, Name)))} || Name <- filelib:wildcard("*", Dir)].
