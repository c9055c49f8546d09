%% Writes on one node, and what their rows then occupy.
-module(bench_write_SUITE).

-export([all/0, durable_put/1, async/1, apply_many/1, buffered_put/1, footprint/1, disk/1]).

-define(QUIET_MILLIS, 3000).

all() -> [durable_put, async, apply_many, buffered_put, footprint, disk].

durable_put(_Config) ->
    Note = bench_work:puts_note() ++ " on top of the loaded table. Khepri's is empty, in its favour."
        " mnesia does `dirty_write` and `sync_log` for each.",
    Row = fun(Key, Label, Unit, Peers) ->
        #{key => Key, label => "Durable `put`, " ++ Label, unit => Unit, peers => Peers, note => Note}
    end,
    Many = Row(many, "64 callers", per_second, [{bench_mnesia, 20}, {bench_khepri, 5}]),
    One = Row(one, "1 caller", per_second, [{bench_mnesia, 1.5}, bench_khepri]),
    Rows = [
        Many#{headline => "Durable writes from 64 callers"},
        Row(many_p99, "64 callers, p99", seconds, [bench_mnesia, bench_khepri]),
        One#{headline => "Durable writes from one caller"},
        Row(one_p99, "1 caller, p99", seconds, [bench_mnesia, bench_khepri])
    ],
    bench:compare(Rows, fun(Store) ->
        {Trial, Held} = case Store of bench_khepri -> {empty, 0}; _ -> {loaded, bench:rows()} end,
        bench_trial:Trial(Store, 1, #{}, fun([Node]) ->
            #{calls := Few, rate := Alone, p99 := AloneP99} = bench_work:puts(Store, Node, put, 1, Held),
            #{calls := More, rate := Rate, p99 := P99} = bench_work:puts(Store, Node, put, 64, Held + Few),
            ok = bench_trial:check(Store, [Node], [{1, Held + Few + More}]),
            #{one => Alone, one_p99 => AloneP99, many => Rate, many_p99 => P99}
        end)
    end).

async(_Config) ->
    Note = "One caller puts every row, then deletes it. mnesia does dirty operations, and one `sync_log` a pass.",
    Row = #{unit => per_second, peers => [{bench_mnesia, 2}], note => Note},
    Rows = [Row#{key => Key, label => "`apply_async` then `await`, " ++ atom_to_list(Key)} || Key <- [puts, deletes]],
    bench:compare(Rows, fun(Store) ->
        {Put, Delete} = {fun Store:put_async/3, fun Store:delete_async/2},
        bench_trial:empty(Store, 1, #{}, fun([Node]) ->
            Puts = bulk(Store, Node, bench:rows(), fun(Table, Block) ->
                bench_rows:each(fun(Key, Value) -> Put(Table, Key, Value) end, Block)
            end),
            Deletes = bulk(Store, Node, 0, fun(Table, Block) ->
                bench_rows:each(fun(Key, _) -> Delete(Table, Key) end, Block)
            end),
            #{puts => Puts, deletes => Deletes}
        end)
    end).

apply_many(_Config) ->
    Row = #{
        key => rate,
        label => "`apply_many` in 500s, each durable",
        unit => per_second,
        peers => [{bench_mnesia, 2}, bench_leveled],
        note => "mnesia syncs its log once at the end, and leveled never."
    },
    bench:compare([Row], fun(Store) ->
        bench_trial:empty(Store, 1, #{}, fun([Node]) ->
            Write = fun(Table, Block) -> bench_rows:batches(fun(Rows) -> Store:put_many(Table, Rows) end, Block) end,
            #{rate => bulk(Store, Node, bench:rows(), Write)}
        end)
    end).

%% The rate at which one caller goes through every row, after which `Left' rows remain.
bulk(Store, Node, Left, Write) ->
    Seconds = bench_trial:on(Node, Store, fun(Table) ->
        Block = bench_rows:block(1, bench:rows()),
        bench_timing:seconds(fun() -> ok = Write(Table, Block), Store:await(Table) end)
    end),
    ok = bench_trial:check(Store, [Node], [{1, Left}]),
    bench:rows() / Seconds.

buffered_put(_Config) ->
    Row = #{label => "`buffered` `put`, 1 caller", note => bench_work:puts_note() ++ " on top of the loaded table."},
    Rows = [
        Row#{key => rate, unit => per_second, peers => [{bench_leveled, 4}]},
        Row#{key => p99, label := map_get(label, Row) ++ ", p99", unit => seconds, peers => [bench_leveled]}
    ],
    bench:compare(Rows, fun(Store) ->
        bench_trial:loaded(Store, 1, #{durability => buffered}, fun([Node]) ->
            #{calls := Calls} = Figures = bench_work:puts(Store, Node, put, 1, bench:rows()),
            ok = bench_trial:check(Store, [Node], [{1, bench:rows() + Calls}]),
            Figures
        end)
    end).

footprint(_Config) ->
    Note = "A loaded table, reopened and read once through. Less is ahead.",
    Row = #{unit => bytes, peers => [bench_mnesia, bench_leveled, bench_khepri], note => Note},
    Memory = [Row#{key => memory, label => "Resident memory"} || bench_os:is_linux()],
    bench:compare([Row#{key => disk, label => "Disk"} | Memory], fun(Store) ->
        bench_trial:loaded(Store, 1, #{}, fun([Node]) ->
            ok = bench_trial:check(Store, [Node], [{1, bench:rows()}]),
            maps:from_list([{disk, bench_os:disk(Node)} | [{memory, bench_os:resident(Node)} || bench_os:is_linux()]])
        end)
    end).

disk(_Config) ->
    Sizes = bench:trials(fun() ->
        bench_trial:empty(bench_sexton, 1, #{}, fun([Node]) ->
            bench_trial:load(bench_sexton, [Node]),
            ok = bench_trial:check(bench_sexton, [Node], [{1, bench:rows()}]),
            bench_timing:steady(?QUIET_MILLIS, fun() -> bench_os:disk(Node) end)
        end)
    end),
    Note = "All files of the database that took the load, once their size has held for 3 s.",
    Row = #{label => "Disk, settled, against the raw rows", unit => times, limit => 1.4, note => Note},
    bench:bound(Row, [Size / (bench:rows() * bench_rows:row_bytes()) || Size <- Sizes]).
