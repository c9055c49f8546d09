%% Puts and deletes on three nodes through partitions and restarts, with as many keys at the end as early on.
-module(churn_SUITE).
-compile([export_all, nowarn_export_all]).

-import(sexton_cluster, [db/2]).
-import(sexton_random, [pick/1]).

-include("sexton_cluster_suite.hrl").

-define(PAUSE, 10).

all() -> [churn_ends_equal_reclaimed_and_level].

churn_ends_equal_reclaimed_and_level() -> [{timetrap, {minutes, sexton_case:quick_or_long(5, 45)}}].

%% The first node is never restarted, or a leak would not show.
churn_ends_equal_reclaimed_and_level(Config) ->
    Nodes = ?config(nodes, Config),
    rand:seed(exsss, sexton_case:quick_or_long(1, os:system_time())),
    sexton_cluster:found(Nodes, options()),
    Model = sexton_load:new(),
    Writers = sexton_load:start(Model, Nodes, ?PAUSE),
    End = erlang:monotonic_time(second) + sexton_case:quick_or_long(10, 30 * 60),
    Samples = churn(1, End, Model, Nodes),
    sexton_load:stop(Writers),
    sexton_load:check(Model, Nodes),
    sexton_cluster:reclaimed(Nodes),
    sexton_load:check(Model, Nodes),
    ?assertEqual([[], [], []], [db(Node, strays) || Node <- Nodes]),
    Levels = maps:map(fun(What, _) -> thirds([map_get(What, Sample) || Sample <- Samples]) end, hd(Samples)),
    ct:pal("~b faults, ~w.~nMedians by thirds: ~w", [length(Samples), sexton_load:totals(Model), Levels]),
    Slack = #{resident => 16 * ?MIB, disk => 8 * ?MIB},
    Rose = fun(What, [_, Middle, Last]) -> Last > Middle * 1.1 + maps:get(What, Slack, 4) end,
    ?assertEqual(#{}, maps:filter(Rose, Levels)).

churn(Number, End, Model, [Steady | Restartable] = Nodes) ->
    #{puts := Puts, deletes := Deletes} = sexton_load:totals(Model),
    Pause = fun() -> timer:sleep(rand:uniform(sexton_case:quick_or_long(1000, 10000))) end,
    case Number rem 4 of
        0 -> restart(fun sexton_nodes:kill/1, pick(Restartable), Pause, Nodes);
        2 -> restart(fun sexton_nodes:stop/1, pick(Restartable), Pause, Nodes);
        _ -> sexton_cluster:isolate(pick(Nodes)), Pause(), sexton_cluster:heal()
    end,
    Pause(),
    %% Levels mean nothing unless the writers are still at work.
    Moved = fun(#{puts := P, deletes := D}) -> P > Puts andalso D > Deletes end,
    sexton_nodes:until(fun() -> Moved(sexton_load:totals(Model)) end),
    Usage = maps:with([resident, threads, processes], sexton_nodes:call(Steady, sexton_usage, held, [])),
    Sample = Usage#{disk => lists:max([map_get(disk_bytes, db(Node, status)) || Node <- Nodes])},
    ct:log("~w", [Sample]),
    case erlang:monotonic_time(second) < End orelse Number < 6 of
        true -> [Sample | churn(Number + 1, End, Model, Nodes)];
        false -> [Sample]
    end.

restart(Stop, Node, Pause, Nodes) ->
    Stop(Node),
    Pause(),
    sexton_cluster:boot(Node),
    sexton_cluster:open(Node, (options())#{members => Nodes}).

options() ->
    (sexton_load:options())#{sync_interval => 250, compaction_interval => 500, reclaim_interval => 1000}.

thirds(Figures) ->
    Size = length(Figures) div 3,
    [lists:nth(Size div 2 + 1, lists:sort(lists:sublist(Figures, Third * Size + 1, Size))) || Third <- [0, 1, 2]].
