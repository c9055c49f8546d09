%% Khepri as one member, with local reads, no projection, and no snapshot during a trial.
-module(bench_khepri).

-export([name/0, is_present/0, start/3, ready/1, table/0, settle/1, stop/0]).
-export([put/3, put_many/2, await/1, read/2, fold/3]).

-ignore_xref([{khepri, start, 2}, {khepri, fence, 1}, {khepri, stop, 1}, {khepri, put, 3}, {khepri, get, 3}]).
-ignore_xref([{khepri, fold, 4}, {ra, member_overview, 2}]).

-define(STORE, bench).
-define(PATIENCE, 600000).

name() -> "Khepri".

is_present() -> code:which(khepri) =/= non_existing.

start(Dir, _Nodes, _Options) ->
    ok = application:set_env(khepri, default_timeout, ?PATIENCE),
    {ok, ?STORE} = khepri:start(Dir, #{cluster_name => ?STORE, machine_config => #{snapshot_interval => bench:rows()}}),
    ok.

%% Returns once the log is replayed.
ready(_Nodes) -> khepri:fence(?STORE).

table() -> ?STORE.

%% The last row of the load starts a snapshot, which opens far faster than the log.
settle(Store) ->
    Written = fun() ->
        {ok, #{log := #{snapshot_index := Index}}, _} = ra:member_overview({Store, node()}, ?PATIENCE),
        is_integer(Index)
    end,
    sexton_nodes:until(Written, ?PATIENCE).

stop() -> khepri:stop(?STORE).

put(Store, Key, Value) -> khepri:put(Store, [rows, Key], Value).

put_many(Store, Rows) ->
    [ok] = lists:usort(bench_timing:parallel(fun({Key, Value}) -> put(Store, Key, Value) end, Rows)),
    ok.

await(_Store) -> ok.

read(Store, Key) ->
    {ok, Value} = khepri:get(Store, [rows, Key], #{favor => low_latency}),
    Value.

fold(Store, Fun, Initial) ->
    Step = fun([_, Key], #{data := Value}, Acc) -> Fun(Key, Value, Acc) end,
    {ok, Result} = khepri:fold(Store, "/:rows/*", Step, Initial),
    Result.
