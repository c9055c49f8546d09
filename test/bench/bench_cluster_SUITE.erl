%% Replication among three nodes.
-module(bench_cluster_SUITE).

-export([all/0, converge/1, w_all/1, visible/1, tombstone_life/1, idle/1]).

-define(PROBES, 1000).
-define(GRACE_MILLIS, 3000).
%% Trimmed history is compacted once, some ten seconds after the last write.
-define(TIDYING_MILLIS, 15000).

all() -> [converge, w_all, visible, tombstone_life, idle].

converge(_Config) ->
    Row = #{
        key => rate,
        label => "3 nodes, until all hold every row",
        headline => "Filling three nodes",
        unit => per_second,
        peers => [{bench_mnesia, 3}],
        note => "One caller writes without waiting, and waits for all three on the last row. mnesia's are not durable."
    },
    bench:compare([Row], fun(Store) ->
        bench_trial:empty(Store, 3, #{}, fun(Nodes) -> #{rate => bench_work:replicate(Store, Nodes, bench:rows())} end)
    end).

w_all(_Config) ->
    Note = bench_work:puts_note() ++ " into an empty table. mnesia uses `sync_dirty`, which is not durable.",
    Label = "3 nodes, `w => all`, 64 callers",
    Rows = [
        #{key => rate, label => Label, unit => per_second, peers => [{bench_mnesia, 2}], note => Note},
        #{key => p99, label => Label ++ ", p99", unit => seconds, peers => [bench_mnesia], note => Note}
    ],
    bench:compare(Rows, fun(Store) ->
        bench_trial:empty(Store, 3, #{}, fun([First | _] = Nodes) ->
            #{calls := Calls} = Figures = bench_work:puts(Store, First, put_all, 64, 0),
            ok = bench_trial:check(Store, Nodes, [{1, Calls}]),
            Figures
        end)
    end).

%% A sweep has just ended when each delete is made, which is the worst time for it.
tombstone_life(_Config) ->
    bench_trial:empty(bench_sexton, 3, #{}, fun([A | _] = Nodes) ->
        Start = fun(Table) -> bench_work:start_writer(Table, 0, 1) end,
        Writers = [{Node, bench_trial:on(Node, bench_sexton, Start)} || Node <- Nodes],
        Delete = fun(Table) -> sexton:delete(Table, <<"probe">>, <<>>, #{w => all}) end,
        Counts = fun() -> lists:usort([bench_sexton:status(Node, tombstones) || Node <- Nodes]) end,
        Lives = bench:trials(fun() ->
            ok = bench_trial:on(A, bench_sexton, fun(Table) -> sexton:put(Table, <<"probe">>, <<>>, alive) end),
            bench_timing:seconds(fun() ->
                ok = bench_trial:on(A, bench_sexton, Delete),
                true = Counts() =/= [0],
                sexton_nodes:until(fun() -> Counts() =:= [0] end, 60000)
            end)
        end),
        [[_ | _] = sexton_nodes:call(Node, bench_timing, stop_writer, [Writer]) || {Node, Writer} <- Writers],
        Row = #{
            label => "A delete, until its tombstone is gone from three members",
            unit => seconds,
            limit => (reclaim_interval(A) + ?GRACE_MILLIS) / 1000,
            note => "Each delete follows a sweep. A writer on each member puts and pauses for 1 ms."
        },
        bench:bound(Row, Lives)
    end).

reclaim_interval(Node) ->
    map_get(reclaim_interval, sexton_nodes:call(Node, sexton, info, [bench_sexton:db()])).

idle(_Config) ->
    case bench_os:is_linux() of
        true -> bench_trial:empty(bench_sexton, 3, #{}, fun idle_trials/1);
        false -> {skip, "needs Linux's /proc"}
    end.

idle_trials([A | _] = Nodes) ->
    _ = bench_work:replicate(bench_sexton, Nodes, ?PROBES),
    Total = fun(Measure) -> lists:sum(lists:map(Measure, Nodes)) end,
    timer:sleep(?TIDYING_MILLIS),
    Window = reclaim_interval(A),
    Trials = bench:trials(fun() ->
        {Busy, Written} = {Total(fun bench_os:processor_seconds/1), Total(fun bench_os:written/1)},
        timer:sleep(Window),
        Share = (Total(fun bench_os:processor_seconds/1) - Busy) * 1000 / Window,
        #{share => Share, written => Total(fun bench_os:written/1) - Written}
    end),
    Note = "All three VMs together, over one `reclaim_interval`, from 15 s after the last write.",
    bench:bounds(
        [
            #{key => share, label => "An idle cluster, share of a core", unit => share, limit => 0.01, note => Note},
            #{key => written, label => "An idle cluster, disk writes", unit => bytes, limit => 0, note => Note}
        ],
        Trials
    ).

visible(_Config) ->
    Delays = bench:trials(fun() ->
        bench_trial:empty(bench_sexton, 3, #{}, fun([A, B, _]) ->
            bench_trial:on(A, bench_sexton, fun(Table) ->
                [delay(bench_sexton, Table, B, bench_rows:row(Id)) || Id <- lists:seq(1, ?PROBES)]
            end)
        end)
    end),
    Note = "From the call to `put`, for 1,000 puts one at a time, while B polls.",
    Row = fun(Which) -> #{label => "A put on A until it is read on B, " ++ Which, unit => seconds, note => Note} end,
    bench:bound((Row("median"))#{limit => 0.001}, lists:map(fun bench_timing:median/1, Delays)),
    bench:bound(Row("p99"), [bench_timing:percentile(99, Trial) || Trial <- Delays]).

%% The nodes share a machine, and so its clock.
delay(Store, Table, Reader, {Key, Value}) ->
    Writer = self(),
    {_, Monitor} = spawn_monitor(Reader, fun() ->
        Copy = Store:table(),
        not_found = Store:read(Copy, Key),
        Writer ! polling,
        Value = poll(Store, Copy, Key),
        exit({read_at, os:system_time(nanosecond)})
    end),
    polling = receive Message -> Message end,
    Start = os:system_time(nanosecond),
    ok = Store:put(Table, Key, Value),
    {read_at, End} = receive {'DOWN', Monitor, _, _, Reason} -> Reason end,
    (End - Start) / 1.0e9.

poll(Store, Table, Key) ->
    case Store:read(Table, Key) of
        not_found -> erlang:yield(), poll(Store, Table, Key);
        Value -> Value
    end.
