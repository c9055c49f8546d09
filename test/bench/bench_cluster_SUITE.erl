%% Replication among three nodes.
-module(bench_cluster_SUITE).

-export([all/0, converge/1, w_all/1, visible/1]).

-define(STORES, [bench_sexton, bench_mnesia]).
-define(PROBES, 1000).

all() -> [converge, w_all, visible].

converge(_Config) ->
    Note = "One caller writes without waiting, and waits for all three on the last row. mnesia's are not durable.",
    Row = #{label => "3 nodes, until all hold every row", unit => per_second, target => 3, note => Note},
    Rows = bench:rows(),
    bench:compare(Row, ?STORES, fun(Store) ->
        bench_trial:empty(Store, 3, #{}, fun([First | _] = Nodes) ->
            Seconds = bench_trial:on(First, Store, fun(Table) ->
                Put = fun Store:put_async/3,
                Block = bench_rows:block(1, Rows - 1),
                bench_timing:seconds(fun() ->
                    ok = bench_rows:each(fun(Key, Value) -> Put(Table, Key, Value) end, Block),
                    %% Both stores apply one node's writes in order, so the last vouches for the rest.
                    bench_work:put_row(fun Store:put_all/3, Table, Rows)
                end)
            end),
            ok = bench_trial:check(Store, Nodes, lists:seq(1, Rows)),
            Rows / Seconds
        end)
    end).

w_all(_Config) ->
    Note = bench_work:puts_note() ++ " into an empty table. mnesia uses sync_dirty, which is not durable.",
    Row = #{label => "3 nodes, w => all, 64 callers", unit => per_second, target => 2, note => Note},
    bench:compare(Row, ?STORES, fun(Store) ->
        bench_trial:empty(Store, 3, #{}, fun(Nodes) -> bench_work:puts(Store, Nodes, put_all, 64, 0) end)
    end).

visible(_Config) ->
    [Medians] = bench:trials([bench_sexton], fun(Store) ->
        bench_trial:empty(Store, 3, #{}, fun([A, B, _]) ->
            bench_trial:on(A, Store, fun(Table) ->
                bench_timing:median([delay(Store, Table, B, bench_rows:row(Id)) || Id <- lists:seq(1, ?PROBES)])
            end)
        end)
    end),
    Note = lists:concat(["From the call to put, for ", ?PROBES, " puts one at a time, while B polls."]),
    Row = #{label => "put on A until read on B, median", unit => seconds, limit => 0.001, note => Note},
    bench:bound(Row, Medians).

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
