%% What a cluster says when reclamation is held up, and that it says nothing otherwise, over each transport.
-module(cluster_stall_SUITE).
-compile([export_all, nowarn_export_all]).

-import(sexton_case, [assert_mentions/2]).
-import(sexton_cluster, [
    found/1, open/2, close/1, on/2, db/2, write/3, delete/2, key/1, until_status/2, reclaimed/1, rounds_pass/2,
    logged/1, stall_events/1, table/3
]).
-import(sexton_nodes, [until/1]).

-include("sexton_test.hrl").

suite() -> [{timetrap, {minutes, 2}}].

all() -> [{group, disterl}, {group, partisan}].

groups() ->
    Cases = [
        a_founder_that_never_came_is_unconfirmed,
        a_lone_clustered_member_reclaims_nothing,
        a_forgotten_member_is_named_with_its_cost,
        each_stall_is_a_telemetry_event,
        a_healthy_cluster_logs_nothing
    ],
    [{disterl, [], Cases}, {partisan, [], Cases}].

init_per_group(Transport, Config) -> sexton_cluster:start(Transport, 3, Config).
end_per_group(_Transport, Config) -> sexton_cluster:stop(Config).

init_per_testcase(Case, Config) ->
    case Case =:= each_stall_is_a_telemetry_event andalso code:which(telemetry) =:= non_existing of
        true -> {skip, "telemetry is not on ERL_LIBS"};
        false -> sexton_cluster:begin_case(Config)
    end.

end_per_testcase(_Case, Config) -> sexton_cluster:end_case(Config).

a_founder_that_never_came_is_unconfirmed(Config) ->
    [A, B, C] = Nodes = ?config(nodes, Config),
    [open(Node, #{members => Nodes}) || Node <- [A, B]],
    delete(A, k),
    Stall = {error, {unconfirmed, [C]}},
    until_status([A, B], #{stability => Stall, held_by => [C], tombstones => 1}),
    [?assertEqual(Stall, db(A, Call)) || Call <- [stability_point, reclaim, compact]],
    assert_mentions([C, "never been heard from", "sexton:leave("], db(A, explain)),
    assert_mentions([C, "sexton:leave"], warning(A)),
    open(C, #{members => Nodes}),
    reclaimed(Nodes).

a_lone_clustered_member_reclaims_nothing(Config) ->
    [A | _] = ?config(nodes, Config),
    open(A, #{members => [A]}),
    delete(A, k),
    [?assertEqual({error, no_members}, db(A, Call)) || Call <- [stability_point, reclaim]],
    [assert_mentions(["no other member", "cluster => false"], Text) || Text <- [db(A, explain), warning(A)]],
    ?assertMatch(#{stability := {error, no_members}, tombstones := 1}, db(A, status)),
    close(A),
    open(A, #{cluster => false}),
    reclaimed([A]).

a_forgotten_member_is_named_with_its_cost(Config) ->
    [A, B, C] = Nodes = ?config(nodes, Config),
    found(Nodes),
    write(A, k, 1),
    reclaimed(Nodes),
    Stopped = os:system_time(millisecond),
    sexton_nodes:kill(C),
    sexton_cluster:fill(A, lists:seq(1, 100), 1000),
    delete(A, k),
    Written = os:system_time(millisecond),
    until_status([A, B], #{held_by => [C], tombstones => 1}),
    Point = db(A, stability_point),
    Warning = warning(A),
    assert_mentions([C, "sexton:leave"], Warning),
    rounds_pass({A, B}, 1000),
    ?assertMatch({ok, _}, Point),
    ?assertEqual(Point, db(A, stability_point)),
    ?assertEqual([{warning, Warning}], own_log(A), "ten more sweeps repeat no warning"),
    #{members := #{B := Healthy, C := #{held_since := Since} = Holder}} = db(A, status),
    ?assertMatch(#{behind := 0, held_bytes := 0}, Healthy),
    ?assertMatch(#{behind := 101, held_bytes := Bytes} when Bytes >= 100000 andalso Bytes < 200000, Holder),
    ?assert(Stopped =< Since andalso Since =< Written),
    Parts = [io_lib:format("held by ~w", [C]), " for ", "101 events", "KiB", "sexton:leave("],
    assert_mentions(Parts, db(A, explain)),
    assert_mentions(["1 tombstone" | Parts], table(A, explain, [key(k)])),
    assert_mentions(Parts, printed(A, fun sexton:why/1)).

each_stall_is_a_telemetry_event(Config) ->
    [A, B, C] = ?config(nodes, Config),
    Emitted = fun(Node, Expected) ->
        Wanted = on(Node, fun(Db) -> Expected#{db => Db} end),
        Seen = fun() -> lists:usort([maps:with(maps:keys(Wanted), Event) || Event <- stall_events(Node)]) end,
        until(fun() -> lists:member(Wanted, Seen()) orelse {Wanted, Seen()} end)
    end,
    open(C, #{members => [C]}),
    Emitted(C, #{reason => idle}),
    delete(C, k),
    Emitted(C, #{reason => no_members}),
    open(A, #{members => [A, B]}),
    delete(A, k),
    Emitted(A, #{reason => unconfirmed, missing_members => [B]}),
    open(B, #{members => [A, B]}),
    reclaimed([A, B]),
    close(B),
    delete(A, k),
    Emitted(A, #{reason => held_by, held_by => [B]}).

a_healthy_cluster_logs_nothing(Config) ->
    [A, B, _] = Nodes = ?config(nodes, Config),
    found(Nodes),
    Step = fun(Db, N) ->
        ok = sexton:put({Db, t}, ?R, key(N rem 100), N),
        ok = sexton:delete({Db, t}, ?R, key((N + 50) rem 100))
    end,
    Loads = [sexton_cluster:start_load(Node, Step) || Node <- Nodes],
    %% Longer than a member may lag before it is named.
    rounds_pass({A, B}, 6000),
    [?assert(sexton_cluster:stop_load(Load) > 100) || Load <- Loads],
    reclaimed(Nodes),
    ?assertEqual([], lists:flatmap(fun sexton_cluster:logged/1, Nodes)).

warning(Node) ->
    until(fun() -> own_log(Node) =/= [] end),
    [{warning, Text} | _] = own_log(Node),
    Text.

%% Partisan has its own things to say about a dead node.
own_log(Node) ->
    [Entry || {_, "sexton " ++ _} = Entry <- logged(Node)].

printed(Node, Fun) ->
    Path = lists:concat([sexton_cluster:dir(Node), ".out"]),
    on(Node, fun(Db) ->
        {ok, File} = file:open(Path, [write]),
        group_leader(File, self()),
        ok = Fun(Db),
        ok = file:close(File)
    end),
    {ok, Text} = file:read_file(Path),
    Text.
