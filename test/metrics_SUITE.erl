%% The Prometheus text, and the sample alert rules. promtool checks both, where it is on PATH.
-module(metrics_SUITE).
-compile([export_all, nowarn_export_all]).

-import(sexton_case, [open/1, open/2, table/1, each_key/3]).

-include("sexton_case_suite.hrl").

all() ->
    [
        gauges_follow_the_database,
        an_absent_member_is_named_with_its_cost,
        one_several_or_all_databases,
        labels_are_escaped,
        rules_and_manual_name_real_metrics,
        promtool_accepts_the_text_and_the_rules
    ].

gauges_follow_the_database(Config) ->
    Db = open(Config),
    ?assertEqual([], raised("sexton_stalled", Db), "idle is no stall"),
    each_key(table(lww_register), 3, fun(_) -> clear end),
    ?assertEqual(["state=\"ready\""], raised("sexton_state", Db)),
    ?assertEqual([3, 1, 0], [gauge(Name, Db) || Name <- ["sexton_tombstones", "sexton_members", "sexton_strays"]]),
    ?assertEqual(sexton_case:status(history), gauge("sexton_history_events", Db)),
    ?assert(gauge("sexton_disk_bytes", Db) > 0),
    {ok, _} = sexton:reclaim(Db),
    ?assertEqual(0, gauge("sexton_tombstones", Db)),
    ok = sexton:close(Db),
    [?assertEqual(["state=\"closed\""], raised("sexton_state", Closed)) || Closed <- [Db, db]],
    ?assertEqual([], samples("sexton_tombstones", Db)).

an_absent_member_is_named_with_its_cost(Config) ->
    Db = open(Config, #{members => [node(), absentee]}),
    ok = sexton:put(table(lww_register), ?R, ?K, binary:copy(<<0>>, 5000)),
    ?assertEqual(["reason=\"held_by\"", "reason=\"unconfirmed\""], raised("sexton_stalled", Db)),
    ?assertEqual(["member=\"absentee\""], raised("sexton_member_holding", Db)),
    ?assertEqual(0, gauge("sexton_member_in_touch", Db)),
    ?assert(gauge("sexton_member_held_bytes", Db) > 5000),
    ?assertEqual([], samples("sexton_member_silent_seconds", Db), "it has never been heard from"),
    sexton_nodes:until(fun() -> gauge("sexton_member_behind_seconds", Db) > 0.05 end),
    ?assert(gauge("sexton_member_behind_seconds", Db) < 50),
    ok = sexton:leave(Db, absentee),
    ?assertEqual(["reason=\"no_members\""], raised("sexton_stalled", Db)),
    ?assertEqual([], samples("sexton_member_holding", Db)).

one_several_or_all_databases(Config) ->
    ?assertEqual([<<>>, <<>>], [sexton:metrics(None) || None <- [all, []]]),
    Db = open(Config),
    {ok, _} = sexton:open(other, #{storage => memory}),
    Both = [{"db=\"db\"", 1}, {"db=\"other\"", 1}],
    [?assertEqual(Both, samples("sexton_members", Dbs)) || Dbs <- [all, [other, db], [Db, other, db]]],
    ?assertEqual(tl(Both), samples("sexton_members", other)),
    ?assertMatch([_], binary:matches(sexton:metrics(), <<"# TYPE sexton_members gauge\n">>)),
    [?assertBadarg("handle or a name", sexton:metrics(Bad)) || Bad <- ["db", [db | other], {db, t}]].

labels_are_escaped(Config) ->
    with_every_metric(Config),
    ?assertEqual(["member=\"a\\\"b\\\\c\\nd é😀\""], raised("sexton_member_holding", db)),
    ?assertEqual(
        ["daily\"", "<<\\\"daily\\\">>\"", "<<\\\"ÿ\\\">>\""],
        [Name || {"db=\"db\",snapshot=\"" ++ Name, _} <- samples("sexton_snapshot_age_seconds", db)]
    ).

rules_and_manual_name_real_metrics(Config) ->
    with_every_metric(Config),
    %% That one needs a member that has answered.
    Served = lists:usort(["sexton_member_silent_seconds" | names("# TYPE ", sexton:metrics(db))]),
    ?assertEqual([], names("", sexton_os:read("examples/alerts.yml")) -- Served),
    ?assertEqual(Served, names("\\| `", sexton_os:read("docs/operations.md"))).

promtool_accepts_the_text_and_the_rules(Config) ->
    case os:find_executable("promtool") of
        false ->
            {skip, "promtool is not on PATH"};
        _ ->
            with_every_metric(Config),
            {ok, _} = sexton:open(other, #{storage => memory}),
            ok = file:write_file(sexton_case:dir(Config, "text"), sexton:metrics([db, other, closed])),
            Dir = sexton_case:dir(Config, "."),
            sexton_os:succeed(Dir, [], ["sh", "-c", "promtool check metrics < text"]),
            sexton_os:succeed(Dir, [], ["promtool", "check", "rules", sexton_os:source("examples/alerts.yml")])
    end.

%%% Helpers

with_every_metric(Config) ->
    open(Config, #{members => [node(), 'a"b\\c\nd é😀']}),
    {ok, Table} = sexton:open_table(db, t, #{versions => #{budget => 1000}}),
    ok = sexton:put(Table, ?R, ?K, <<0:16000>>),
    [ok = sexton:snapshot(db, Name) || Name <- [daily, <<"daily">>, <<255>>]],
    {error, {unconfirmed, _}} = sexton:reclaim(db),
    ?assertEqual(["table=\"t\""], raised("sexton_table_over_budget", db)).

names(Prefix, Text) ->
    {match, Names} = re:run(Text, Prefix ++ "(sexton_[a-z_]+)", [global, {capture, [1], list}]),
    lists:usort(lists:append(Names)).

%% `[{Labels, Value}]'
samples(Metric, Dbs) ->
    Pattern = "^" ++ Metric ++ "\\{(.*)\\} (.*)$",
    case re:run(sexton:metrics(Dbs), Pattern, [global, multiline, unicode, {capture, [1, 2], list}]) of
        {match, Samples} -> [{Labels, number(Value)} || [Labels, Value] <- Samples];
        nomatch -> []
    end.

number(Text) ->
    try list_to_integer(Text) catch error:badarg -> list_to_float(Text) end.

gauge(Metric, Db) ->
    [{_, Value}] = samples(Metric, Db),
    Value.

%% The other labels of the series that are 1.
raised(Metric, Db) ->
    [Labels || {"db=\"db\"," ++ Labels, 1} <- samples(Metric, Db)].
