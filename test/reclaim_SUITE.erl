%% Reclamation on one node: when it is licensed, what it does, and how a stall is told.
-module(reclaim_SUITE).
-compile([export_all, nowarn_export_all]).

-include("sexton_test.hrl").

-import(sexton_case, [
    open/1, open/2, table/1, table/2, table/3, value/2, key/1, each_key/3, status/1, assert_mentions/2, reopen/1,
    reopen/2
]).
-import(sexton_nodes, [until/1]).

%% A group whose other founder never turns up.
-define(WAITING, #{member_name => a, members => [a, absentee]}).
-define(EAGER, #{reclaim_interval => 20, compaction_interval => 20}).

suite() -> [{timetrap, {minutes, 2}}].

all() ->
    [
        {group, disk},
        {group, memory},
        an_emptied_history_is_not_idle_after_a_reopen,
        clustering_alone_licenses_nothing,
        an_absent_founder_holds_everything,
        a_bootstrapping_member_is_unservable,
        no_applier,
        buffered_deletes_are_reclaimed_at_once,
        the_first_sweep_waits_one_interval,
        the_disk_shrinks_unasked,
        retirement_changes_no_value,
        a_lone_member,
        explain_the_database,
        explain_one_key,
        why_prints_the_explanation,
        sweeps_and_trims_are_counted,
        a_stall_is_counted_and_warned_about_once,
        a_handler_may_look_at_a_database_that_has_failed,
        idle_and_healthy_databases_log_nothing,
        every_reason_has_its_own_sentence
    ].

groups() ->
    sexton_case:on_both_storages([
        clustering_off_reclaims_at_once,
        a_sweep_visits_only_garbage,
        tombstones_are_counted_exactly,
        idle_until_the_first_write,
        the_stability_point_moves_on,
        timers_reclaim_and_trim,
        writes_are_served_between_batches
    ]).

init_per_group(Storage, Config) -> sexton_case:set_storage(Storage, Config).
end_per_group(_, _) -> ok.
init_per_testcase(_, Config) -> sexton_case:setup(Config).

end_per_testcase(_, Config) ->
    _ = logger:remove_handler(?MODULE),
    sexton_case:cleanup(Config),
    code:is_loaded(telemetry) =:= {file, "stand-in"} andalso code:delete(telemetry) andalso code:purge(telemetry),
    ok.

%%% The licence

clustering_off_reclaims_at_once(Config) ->
    T = with_tombstone(Config, #{}),
    Counts = #{scanned => 1, discarded => 1, rewritten => 0, skipped => 0, versions => 0},
    ?assertEqual({ok, Counts}, sexton:reclaim(db)),
    ?assertEqual({0, not_found}, {status(tombstones), value(T, ?K)}),
    ?assertMatch({ok, #{scanned := 0, discarded := 0}}, sexton:reclaim(db)).

buffered_deletes_are_reclaimed_at_once(Config) ->
    with_tombstone(Config, #{durability => buffered}),
    ?assertMatch({ok, #{discarded := 1}}, sexton:reclaim(db)).

idle_until_the_first_write(Config) ->
    T = table(Config, ?LWW),
    assert_stalled(idle),
    ok = sexton:put(T, ?R, ?K, 1),
    History = status(history),
    ?assertEqual({ok, #{trimmed => History}}, sexton:compact(db)),
    ?assertMatch(#{history := 0, stability := {ok, _}}, sexton:status(db)),
    ?assertEqual({ok, #{trimmed => 0}}, sexton:compact(db)).

an_emptied_history_is_not_idle_after_a_reopen(Config) ->
    with_tombstone(Config, #{}),
    {ok, _} = sexton:compact(db),
    reopen(Config),
    ?assertEqual(0, status(history)),
    ?assertMatch({ok, #{discarded := 1}}, sexton:reclaim(db)).

the_stability_point_moves_on(Config) ->
    T = table(Config, ?LWW),
    Step = fun(N, Previous) ->
        ok = sexton:put(T, ?R, ?K, N),
        [{ok, _} = sexton:compact(db) || N rem 2 =:= 0],
        {{ok, {N, Written}}, {ok, Point}} = {sexton:read(T, ?R, ?K), sexton:stability_point(db)},
        ?assert(Previous < Written andalso Written < Point),
        Point
    end,
    lists:foldl(Step, 0, lists:seq(1, 10)).

clustering_alone_licenses_nothing(Config) ->
    [
        begin
            with_tombstone(Config, Options),
            assert_stalled(no_members),
            ?assertEqual(1, status(tombstones)),
            reopen(Config, #{cluster => false}),
            ?assertMatch({ok, #{discarded := 1}}, sexton:reclaim(db)),
            ok = sexton:close(db),
            ok = sexton:destroy(sexton_case:dir(Config))
        end
     || Options <- [#{cluster => true}, #{members => [node()]}]
    ].

an_absent_founder_holds_everything(Config) ->
    with_tombstone(Config, ?WAITING),
    assert_stalled({unconfirmed, [absentee]}),
    #{tombstones := 1, held_by := [absentee], members := #{absentee := Absentee}} = sexton:status(db),
    ?assertMatch(
        #{last_seen := undefined, behind := Behind, held_bytes := Bytes, held_since := Since, clock_skew := 0} when
            Behind >= 2 andalso Bytes > 0 andalso is_integer(Since),
        Absentee
    ),
    Waits = [sexton_case:in_background(fun() -> sexton:Call(db) end) || Call <- [sync, retire]],
    [?assertEqual({error, {unreachable, [absentee]}}, sexton_case:result(Wait)) || Wait <- Waits],
    ok = sexton:leave(db, absentee),
    assert_stalled(no_members).

a_bootstrapping_member_is_unservable(Config) ->
    open(Config, #{seeds => connected}),
    assert_stalled(unservable),
    assert_mentions(["ootstrapping", "sexton:join(db"], sexton:explain(db)).

no_applier(Config) ->
    with_tombstone(Config, #{}),
    Supervisor = sexton_registry:process(db, sup),
    ok = sys:suspend(Supervisor),
    try
        sexton_case:kill_applier(),
        [?assertEqual({error, no_applier}, sexton:Call(db)) || Call <- [stability_point, reclaim, compact]]
    after
        sys:resume(Supervisor)
    end,
    until(fun() -> is_pid(sexton_case:applier(db)) andalso element(1, sexton:reclaim(db)) =:= ok end),
    ?assertEqual(0, status(tombstones)).

a_lone_member(Config) ->
    with_tombstone(Config, #{}),
    ?assertEqual([ok, ok], [sexton:await_ready(db, 1000), sexton:sync(db)]),
    ?assertEqual({ok, #{replayed => 0, set_aside => 0}}, sexton:join(db, node())),
    ?assertEqual([{error, not_a_member}, {error, last_member}], [sexton:leave(db, Name) || Name <- [stranger, node()]]),
    ?assertEqual([[], ok, ok], [sexton:strays(db), sexton:adopt_strays(db, all), sexton:discard_strays(db, all)]),
    ?assertMatch(
        #{state := ready, stability := {ok, _}, held_by := [], tombstones := 1, history := History, strays := 0,
            disk_bytes := Bytes, origin := <<_/binary>>} when History >= 2 andalso Bytes > 0,
        sexton:status(db)
    ).

%%% The sweep

a_sweep_visits_only_garbage(Config) ->
    T = table(Config, ?LWW),
    each_key(T, 5000, fun(N) -> {set, N} end),
    ok = sexton:apply_many([{T, ?R, key(N), clear} || N <- lists:seq(100, 5000, 100)]),
    ?assertMatch({ok, #{scanned := 50, discarded := 50}}, sexton:reclaim(db)),
    ?assertEqual(4950, length(sexton_case:pairs(sexton:list(T, ?R)))).

tombstones_are_counted_exactly(Config) ->
    open(Config),
    [
        ?assertEqual({Op, ok, Count}, {Op, sexton:apply(table(Crdt), ?R, ?K, Op), status(tombstones)})
     || {Crdt, Op, Count} <- [
            {?LWW, {set, 1}, 0}, {?LWW, clear, 1}, {?LWW, clear, 1}, {?LWW, {set, 2}, 0},
            {two_p_set, {add, a}, 0}, {two_p_set, {rmv, a}, 0},
            {aw_set, {batch, [{add, a}, {add, b}]}, 0}, {aw_set, clear, 2}
        ]
    ],
    ?assertMatch({ok, #{discarded := 2}}, sexton:reclaim(db)),
    ?assertEqual(0, status(tombstones)).

%% A count between none and all is seen only during the pass, so a write between two such counts was served in it.
%% A busy machine can keep the writer off the processor for a whole pass; hence the retries.
writes_are_served_between_batches(Config) ->
    T = table(Config, ?LWW, #{durability => buffered}),
    All = 80000,
    Probe = fun Probe() ->
        ok = sexton:put(T, ?R, key(All), revived),
        case status(tombstones) of
            0 -> [];
            Left -> [Left | Probe()]
        end
    end,
    until(fun() ->
        each_key(T, All, fun(_) -> clear end),
        Sweep = sexton_case:in_background(fun() -> sexton:reclaim(db) end),
        During = lists:usort([Left || Left <- Probe(), Left < All - 1]),
        {ok, _} = sexton_case:result(Sweep),
        ?assertEqual([{key(All), revived}], sexton_case:pairs(sexton:list(T, ?R))),
        length(During) >= 2 orelse During
    end).

timers_reclaim_and_trim(Config) ->
    T = table(Config, ?LWW, ?EAGER),
    [
        begin
            each_key(T, 100, fun(_) -> clear end),
            until(fun() -> {status(tombstones), status(history)} =:= {0, 0} end)
        end
     || _ <- [1, 2, 3]
    ].

the_first_sweep_waits_one_interval(Config) ->
    with_tombstone(Config, #{compaction_interval => 10}),
    until(fun() -> status(history) =:= 0 end),
    ?assertEqual(1, status(tombstones)),
    ok = sexton:close(db),
    Opened = erlang:monotonic_time(millisecond),
    open(Config, #{reclaim_interval => 500}),
    until(fun() -> status(tombstones) =:= 0 end),
    ?assert(erlang:monotonic_time(millisecond) - Opened >= 500).

the_disk_shrinks_unasked(Config) ->
    T = table(Config, ?LWW, ?EAGER),
    sexton_case:assert_disk_shrinks(T, fun(Rows) -> each_key(T, Rows, fun(_) -> clear end) end).

retirement_changes_no_value(Config) ->
    [
        begin
            ok = sexton:apply(table(Config, aw_set), ?R, ?K, {add, N}),
            ok = sexton:counter_inc(table(pn_counter), ?R, ?K, N),
            ok = sexton:close(db)
        end
     || N <- [1, 2, 3]
    ],
    Set = table(Config, aw_set),
    ?assertEqual({ok, #{retired => 3}}, sexton:retire(db)),
    ?assertEqual({ok, #{retired => 0}}, sexton:retire(db)),
    ok = sexton:apply(Set, ?R, ?K, {rmv, 2}),
    ?assertEqual({[1, 3], 6}, {value(Set, ?K), value({db, pn_counter}, ?K)}),
    ok = sexton:close(db),
    ok = sexton:apply(table(Config, aw_set, ?EAGER#{retirement_interval => 20}), ?R, ?K, {add, 4}),
    until(fun() -> status(epochs) =:= 1 end).

%%% Telling people

explain_the_database(Config) ->
    open(Config),
    assert_mentions([sexton:format_error(idle)], sexton:explain(db)),
    ok = sexton:delete(table(?LWW), ?R, ?K),
    assert_mentions(["1 tombstone,", "Nothing holds", "sexton:reclaim(db)"], sexton:explain(db)),
    ok = sexton:close(db),
    with_tombstone(Config, ?WAITING#{storage => memory}),
    assert_mentions(["held by absentee", "never", "sexton:leave(db, absentee)"], sexton:explain(db)),
    ok = sexton:leave(db, absentee),
    assert_mentions(["cluster => false"], sexton:explain(db)).

explain_one_key(Config) ->
    T = with_tombstone(Config, #{}),
    assert_mentions(["1 tombstone", "It is stable"], sexton:explain(T, ?R, ?K)),
    {ok, _} = sexton:reclaim(db),
    assert_mentions(["no value and no tombstone"], sexton:explain(T, ?R, ?K)),
    ok = sexton:put(T, ?R, ?K, 1),
    assert_mentions(["is live"], sexton:explain(T, ?R, ?K)),
    ok = sexton:close(db),
    Held = with_tombstone(Config, ?WAITING#{storage => memory}),
    assert_mentions(["1 tombstone", "held by absentee", "sexton:leave(db, absentee)"], sexton:explain(Held, ?R, ?K)).

why_prints_the_explanation(Config) ->
    T = table(Config, ?LWW, #{storage => memory}),
    ct:capture_start(),
    ?assertEqual([ok, ok], [sexton:why(db), sexton:why(T, ?R, ?K)]),
    ct:capture_stop(),
    ?assertEqual(sexton:explain(db) ++ sexton:explain(T, ?R, ?K), lists:flatten(ct:capture_get())).

sweeps_and_trims_are_counted(Config) ->
    listen(),
    with_tombstone(Config, #{}),
    {ok, Swept} = sexton:reclaim(db),
    {ok, Trimmed} = sexton:compact(db),
    ?assertEqual({Swept, #{db => db}}, event([reclamation, swept])),
    ?assertEqual({Trimmed, #{db => db}}, event([compaction, trimmed])).

a_stall_is_counted_and_warned_about_once(Config) ->
    listen(),
    with_tombstone(Config, maps:merge(?WAITING, ?EAGER)),
    ?assertMatch({#{count := 1}, #{db := db, reason := unconfirmed, held_by := [absentee]}}, stall_other_than(idle)),
    receive
        {log, warning, Text} -> assert_mentions(["absentee", "sexton:leave"], Text)
    after 30000 -> error(no_warning)
    end,
    flush(),
    [event([reclamation, stalled]) || _ <- lists:seq(1, 10)],
    ?assertEqual([], [Line || {log, _, Line} <- flush()]).

%% A hundred and fifty rounds outlast the time that a database is given to settle.
a_handler_may_look_at_a_database_that_has_failed(Config) ->
    T = table(Config, ?LWW, #{sync_interval => infinity}),
    listen("[sexton:status(db) || E =:= [sexton, storage, failed]], "),
    ok = sexton_nif:inject_panic(element(3, sexton_registry:find(db))),
    ?assertMatch({error, {storage, _}}, sexton:put(T, ?R, ?K, 1)),
    receive {[sexton, storage, failed], #{count := 1}, #{db := db}} -> ok end,
    until(fun() -> sexton:put(T, ?R, ?K, 1) =:= ok end).

idle_and_healthy_databases_log_nothing(Config) ->
    listen(),
    {ok, _} = sexton:open(other, ?EAGER#{storage => memory, cluster => true}),
    T = table(Config, ?LWW, ?EAGER),
    [
        begin
            ok = sexton:delete(T, ?R, key(N)),
            ?assertMatch({#{count := 1}, #{reason := idle}}, event([reclamation, stalled]))
        end
     || N <- lists:seq(1, 150)
    ],
    ?assertEqual([], [Line || {log, _, Line} <- flush()]).

every_reason_has_its_own_sentence(_) ->
    Plain = [
        not_found, already_open, closed, timeout, read_only, bootstrapping, removed, leaving, idle, no_members,
        unservable, membership_unavailable, no_applier, not_a_member, last_member, has_data, cluster_off, too_old,
        too_far_ahead, overflow, several_databases, no_such_table, dir_in_use, dir_not_empty, not_a_database,
        {no_quorum, []}, {invalid_map_edit, []}, {missing_option, dir}, {newer_format, 2, 1}, not_versioned,
        snapshot_unavailable
    ],
    Naming =
        [{Tag, [first, subject]} || Tag <- [unconfirmed, unreachable, no_quorum, has_members, conflicting_options]] ++
        [{Tag, subject} || Tag <- [diverged, not_a_founder, no_such_table, crdt_mismatch, no_removal_op, bad_op]] ++
        [{Tag, subject} || Tag <- [not_batchable, unsupported, unknown_option, snapshot_exists, no_such_snapshot]] ++
        [{waiting_for, id, [Holder]} || Holder <- [subject, {snapshot, subject}, {strays, subject}]] ++
        [{registers_only, ttl, subject}] ++
        [{Tag, <<"subject">>} || Tag <- [storage, corrupt, nif_not_loaded]] ++
        [{too_large, subject, 1}, {bad_option, subject, 1}, {unknown_map_edit_keys, [subject]}],
    Sentences = [sexton:format_error(Reason) || Reason <- Plain ++ Naming],
    ?assertEqual([], [Text || Text <- Sentences, re:run(Text, "^(?!Unknown)[A-Z].*\\.$") =:= nomatch]),
    ?assertEqual(Sentences, lists:uniq(Sentences)),
    [assert_mentions(["subject"], sexton:format_error(Reason)) || Reason <- Naming],
    ?assertEqual(sexton:format_error(closed), sexton:format_error({error, closed})),
    [assert_mentions(["Unknown", "42"], sexton:format_error(Reason)) || Reason <- [42, {unconfirmed, 42}]].

%%% Helpers

with_tombstone(Config, Options) ->
    T = table(Config, ?LWW, Options),
    ok = sexton:put(T, ?R, ?K, 1),
    ok = sexton:delete(T, ?R, ?K),
    T.

assert_stalled(Stall) ->
    [?assertEqual({Call, {error, Stall}}, {Call, sexton:Call(db)}) || Call <- [stability_point, reclaim, compact]],
    ?assertEqual({error, Stall}, status(stability)).

%% Has log lines and events sent to the caller. `telemetry' is optional, so a stand-in is loaded.
listen() ->
    listen("").

listen(First) ->
    ok = logger:add_handler(?MODULE, ?MODULE, #{config => self()}),
    register(?MODULE, self()),
    Source = ["-module(telemetry).", "execute(E, N, M) -> " ++ First ++ "catch reclaim_SUITE ! {E, N, M}, ok."],
    Forms = [Form || Text <- Source, {ok, Form} <- [erl_parse:parse_form(element(2, erl_scan:string(Text)))]],
    {ok, telemetry, Beam} = compile:forms(Forms, [export_all]),
    {module, telemetry} = code:load_binary(telemetry, "stand-in", Beam).

log(#{level := Level} = Event, #{config := Listener}) ->
    Listener ! {log, Level, logger_formatter:format(Event, #{template => [msg]})}.

event(Name) ->
    receive
        {[sexton | Name], Measurements, Metadata} -> {Measurements, Metadata}
    after 30000 -> error({no_event, Name})
    end.

stall_other_than(Reason) ->
    case event([reclamation, stalled]) of
        {_, #{reason := Reason}} -> stall_other_than(Reason);
        Other -> Other
    end.

flush() ->
    receive Message -> [Message | flush()] after 0 -> [] end.
