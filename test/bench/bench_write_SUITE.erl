%% Writes on one node.
-module(bench_write_SUITE).

-export([all/0, put_1/1, put_64/1, async_put/1, async_delete/1, apply_many/1, disk/1]).

-define(STORES, [bench_sexton, bench_mnesia]).
-define(ONE_SYNC, "mnesia does dirty operations, and one sync_log at the end.").
-define(QUIET_MILLIS, 3000).

all() -> [put_64, put_1, async_put, async_delete, apply_many, disk].

put_64(_Config) -> durable(#{label => "durable put, 64 callers", target => 20}, 64).

put_1(_Config) -> durable(#{label => "durable put, 1 caller", target => 1.5}, 1).

durable(Row, Callers) ->
    Note = bench_work:puts_note() ++ " on top of the loaded table. mnesia does dirty_write and sync_log for each.",
    bench:compare(Row#{unit => per_second, note => Note}, ?STORES, fun(Store) ->
        bench_trial:loaded(Store, 1, #{}, fun(Nodes) -> bench_work:puts(Store, Nodes, put, Callers, bench:rows()) end)
    end).

async_put(_Config) ->
    bulk("apply_async then await, puts", fun bench_trial:empty/4, bench:rows(), fun(Store, Table, Block) ->
        Put = fun Store:put_async/3,
        bench_rows:each(fun(Key, Value) -> Put(Table, Key, Value) end, Block)
    end).

async_delete(_Config) ->
    bulk("apply_async then await, deletes", fun bench_trial:loaded/4, 0, fun(Store, Table, Block) ->
        Delete = fun Store:delete_async/2,
        bench_rows:each(fun(Key, _) -> Delete(Table, Key) end, Block)
    end).

apply_many(_Config) ->
    bulk("apply_many in 500s, each durable", fun bench_trial:empty/4, bench:rows(), fun(Store, Table, Block) ->
        bench_rows:batches(fun(Rows) -> Store:put_many(Table, Rows) end, 500, Block)
    end).

%% One caller goes through every row, and `Left' rows remain.
bulk(Label, Trial, Left, Write) ->
    bench:compare(#{label => Label, unit => per_second, target => 2, note => ?ONE_SYNC}, ?STORES, fun(Store) ->
        Trial(Store, 1, #{}, fun([Node]) ->
            Seconds = bench_trial:on(Node, Store, fun(Table) ->
                Block = bench_rows:block(1, bench:rows()),
                bench_timing:seconds(fun() -> ok = Write(Store, Table, Block), Store:await(Table) end)
            end),
            ok = bench_trial:check(Store, [Node], lists:seq(1, Left)),
            bench:rows() / Seconds
        end)
    end).

disk(_Config) ->
    [Ratios] = bench:trials([bench_sexton], fun(Store) ->
        bench_trial:empty(Store, 1, #{}, fun([Node]) ->
            bench_trial:load(Store, [Node]),
            ok = bench_trial:check(Store, [Node], lists:seq(1, bench:rows())),
            settled(bench_trial:dir(Node), none) / (bench:rows() * bench_rows:row_bytes())
        end)
    end),
    Note = lists:concat(["All files of the open database, once their size has held for ", ?QUIET_MILLIS, " ms."]),
    bench:bound(#{label => "settled disk against raw rows", unit => times, limit => 1.4, note => Note}, Ratios).

settled(Dir, Before) ->
    case filelib:fold_files(Dir, "", true, fun(File, Sum) -> Sum + filelib:file_size(File) end, 0) of
        Before -> Before;
        Bytes -> timer:sleep(?QUIET_MILLIS), settled(Dir, Bytes)
    end.
