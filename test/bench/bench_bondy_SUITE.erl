%% One shard of Bondy's cells, in `sexton_bondy_projection' and in leveled.
-module(bench_bondy_SUITE).

-export([all/0, init_per_suite/1, end_per_suite/1]).
-export([bondy_get/1, bondy_put_batch/1, bondy_range/1, bondy_sweep/1]).

-define(NOTE, "leveled is set up as in Bondy (`head_only`, two entries a cell), without compression.").

all() -> [bondy_get, bondy_put_batch, bondy_range, bondy_sweep].

%% A shard holds a tenth of the rows.
init_per_suite(Config) ->
    Rows = bench:rows(),
    true = os:putenv("ROWS", integer_to_list(max(1000, Rows div 10))),
    [{rows, Rows} | Config].

end_per_suite(Config) ->
    os:putenv("ROWS", integer_to_list(proplists:get_value(rows, Config))).

bondy_get(_Config) ->
    Ids = fun() -> bench_rows:sample(10000, bench:rows()) end,
    rows([{"`get`, first time", seconds, ?NOTE}, {"`get`, again", seconds, ?NOTE}], fun(Store, Shard) ->
        Cells = bench_bondy_cells:live(Ids()),
        Get = fun({Bucket, Key, Frame}) -> {ok, Frame} = Store:get(Shard, Bucket, Key) end,
        {[bench_timing:seconds(fun() -> lists:foreach(Get, Cells) end) / length(Cells) || _ <- [first, again]], 1, 0}
    end).

bondy_put_batch(_Config) ->
    Runs = [{1, 1, 5000}, {500, 5001, 55000}],
    Rows = [{lists:concat(["`put_batch` of ", Size, ", cells"]), per_second, ?NOTE} || {Size, _, _} <- Runs],
    rows(Rows, fun(Store, Shard) ->
        Rate = fun({Size, First, Last}) ->
            Batches = [
                bench_bondy_cells:live(lists:seq(bench:rows() + N, bench:rows() + N + Size - 1))
             || N <- lists:seq(First, Last, Size)
            ],
            Put = fun(Batch) -> ok = Store:put_batch(Shard, Batch) end,
            (Last - First + 1) / bench_timing:seconds(fun() -> lists:foreach(Put, Batches) end)
        end,
        {lists:map(Rate, Runs), 1, 55000}
    end).

bondy_range(_Config) ->
    rows([{"`range` in pages of 1,000, cells", per_second, ?NOTE}], fun(Store, Shard) ->
        Rows = bench:rows(),
        Count = fun(Page, Sum) -> Sum + length(Page) end,
        {Seconds, Rows} = bench_timing:timed(fun() -> bench_bondy_cells:pages(Store, Shard, Count, 0) end),
        {[Rows / Seconds], 1, 0}
    end).

bondy_sweep(_Config) ->
    Dead = bench:rows() div 2,
    Note = "leveled lists its keys once. Bondy lists them again for every 500 cells, which would take far longer.",
    Label = ["Sweep, ", bench_table:figure(count, Dead), " tombstones among as many live cells"],
    rows([{Label, seconds, Note}], fun(Store, Shard) ->
        Bury = fun(Rows) -> Store:put_batch(Shard, bench_bondy_cells:cleared(Rows)) end,
        ok = bench_rows:batches(Bury, bench_rows:block(1, Dead)),
        {Seconds, Dead} = bench_timing:timed(fun() -> Store:sweep(Shard, bench_bondy_cells:bucket(), 1 bsl 60) end),
        {[Seconds], Dead + 1, 0}
    end).

%% `Trial' gives a figure for each row, the number of the first cell left, and how many cells it added.
rows(Rows, Trial) ->
    Compared = [
        #{key => Label, label => Label, unit => Unit, peers => [{bench_bondy_leveled, 3}], note => Note}
     || {Label, Unit, Note} <- Rows
    ],
    bench:compare(bench_bondy_sexton, Compared, fun(Store) ->
        bench_trial:loaded(Store, 1, #{}, fun([Node]) ->
            {Figures, First, Added} = bench_trial:on(Node, Store, fun(Shard) -> Trial(Store, Shard) end),
            ok = bench_trial:check(Store, [Node], [{First, bench:rows() + Added}]),
            maps:from_list(lists:zip([Label || {Label, _, _} <- Rows], Figures))
        end)
    end).
