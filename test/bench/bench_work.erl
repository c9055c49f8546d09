%% Workloads that more than one suite runs.
-module(bench_work).

-export([load/4, bury/4, put_row/3, puts/5, puts_note/0, reads/3, replicate/3, start_writer/3, latency_rows/3]).
-export([memory_row/2]).

-define(HEADROOM, 100000000).

load(Store, Table, First, Last) ->
    bench_rows:stream(fun(Ids) -> Store:put_many(Table, lists:map(fun bench_rows:row/1, Ids)) end, First, Last).

bury(Store, Table, First, Last) ->
    ok = bench_rows:stream(fun(Ids) -> Store:bury(Table, lists:map(fun bench_rows:key/1, Ids)) end, First, Last),
    Store:await(Table).

put_row(Put, Table, Id) ->
    {Key, Value} = bench_rows:row(Id),
    Put(Table, Key, Value).

%% Callers put new rows after the `Held' that are there. Gives what `bench_timing:callers/3' does.
puts(Store, Node, Function, Callers, Held) ->
    bench_trial:on(Node, Store, fun(Table) ->
        Put = fun Store:Function/3,
        _ = bench_rows:row(1),
        bench_timing:callers(Callers, bench:seconds(), fun(N) -> put_row(Put, Table, Held + N) end)
    end).

puts_note() ->
    "New rows are put for " ++ bench_table:figure(seconds, bench:seconds()).

%% The mean time to read and check one of these rows.
reads(Store, Table, Ids) ->
    Read = fun Store:read/2,
    Block = bench_rows:block(Ids),
    Check = fun(Key, Value) -> Value = Read(Table, Key), ok end,
    bench_timing:seconds(fun() -> bench_rows:each(Check, Block) end) / length(Ids).

%% The rate at which one caller's rows reach every node.
replicate(Store, [First | _] = Nodes, Rows) ->
    Seconds = bench_trial:on(First, Store, fun(Table) ->
        Put = fun Store:put_async/3,
        Block = bench_rows:block(1, Rows - 1),
        bench_timing:seconds(fun() ->
            ok = bench_rows:each(fun(Key, Value) -> Put(Table, Key, Value) end, Block),
            %% Both stores apply one node's writes in order, so the last vouches for the rest.
            put_row(fun Store:put_all/3, Table, Rows)
        end)
    end),
    ok = bench_trial:check(Store, Nodes, [{1, Rows}]),
    Rows / Seconds.

%% Puts new rows into Sexton after the `Held' that are there, until `bench_timing:stop_writer/1'.
start_writer(Table, Held, PauseMillis) ->
    _ = bench_rows:row(1),
    Put = fun(N) -> put_row(fun bench_sexton:put/3, Table, Held + N) end,
    bench_timing:start_writer(Put, fun(_) -> timer:sleep(PauseMillis) end).

%% A writer that is held up makes no puts meanwhile, so the p99 alone could hide one long stall.
latency_rows(During, Writers, Trials) ->
    Fewest = lists:min([length(Times) || Times <- Trials]),
    Note = lists:concat([Writers, "; at least ", Fewest, " puts were timed in each trial."]),
    Row = fun(Which) -> #{label => ["Durable `put` during ", During, ", ", Which], unit => seconds, note => Note} end,
    bench:bound((Row("p99"))#{limit => 0.010}, [bench_timing:percentile(99, Times) || Times <- Trials]),
    bench:bound(Row("the slowest"), [lists:max(Times) || Times <- Trials]).

%% Each trial gives a node's `memory_budget' and the most that was resident.
memory_row(Whose, [{Budget, _} | _] = Trials) ->
    Row = #{label => ["Peak resident memory ", Whose], unit => bytes, limit => Budget + ?HEADROOM},
    bench:bound(Row#{note => "Of the whole VM, since it started."}, [Peak || {_, Peak} <- Trials]).
