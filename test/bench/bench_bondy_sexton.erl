%% `sexton_bondy_projection' as a side in a trial.
-module(bench_bondy_sexton).

-export([name/0, start/3, ready/1, table/0, settle/1, stop/0, put_many/2, fold/3]).
-export([get/3, put_batch/2, range/4, sweep/3]).

name() -> bench_sexton:name().

start(Dir, _Nodes, Options) ->
    {ok, Shard} = sexton_bondy_projection:open(bench, primary, 0, Options#{dir => Dir, owner => whereis(init)}),
    persistent_term:put(?MODULE, Shard).

ready(_Nodes) -> ok.

table() -> persistent_term:get(?MODULE).

settle(Shard) -> sexton_bondy_projection:sync(Shard).

stop() -> sexton_bondy_projection:close(table()).

put_many(Shard, Rows) -> bench_bondy_cells:put_many(?MODULE, Shard, Rows).

fold(Shard, Fun, Acc) -> bench_bondy_cells:fold(?MODULE, Shard, Fun, Acc).

get(Shard, Bucket, Key) -> sexton_bondy_projection:get(Shard, Bucket, Key).

put_batch(Shard, Cells) -> sexton_bondy_projection:put_batch(Shard, Cells).

range(Shard, Bucket, Low, Limit) ->
    {ok, Cells} = sexton_bondy_projection:range(Shard, Bucket, Low, infinity, #{limit => Limit}),
    Cells.

sweep(Shard, Bucket, Stable) ->
    {ok, #{discarded := Count}, done} = sexton_bondy_projection:sweep(Shard, {entity, Bucket}, lww_register, Stable),
    Count.
