%% leveled as a side in a trial, given the calls that Bondy's adapter gives it: a cell is a state and a value entry.
-module(bench_bondy_leveled).

-export([name/0, is_present/0, start/3, ready/1, table/0, settle/1, stop/0, put_many/2, fold/3]).
-export([get/3, put_batch/2, range/4, sweep/3]).

-define(STATE, <<"s">>).
-define(VALUE, <<"v">>).
-define(HEAD_TAG, h).

name() -> bench_leveled:name().

is_present() -> bench_leveled:is_present().

start(Dir, Nodes, Options) -> bench_leveled:start(Dir, Nodes, Options).

ready(_Nodes) -> ok.

table() -> bench_leveled:table().

settle(_Bookie) -> ok.

stop() -> bench_leveled:stop().

put_many(Bookie, Rows) -> bench_bondy_cells:put_many(?MODULE, Bookie, Rows).

fold(Bookie, Fun, Acc) -> bench_bondy_cells:fold(?MODULE, Bookie, Fun, Acc).

get(Bookie, Bucket, Key) ->
    [{ok, State}, {ok, Value}] = [leveled_bookie:book_headonly(Bookie, Bucket, Key, Part) || Part <- [?STATE, ?VALUE]],
    {ok, joined(State, Value)}.

joined(<<8:16, Hlc:64, State/binary>>, <<8:16, _:64, Value/binary>>) -> bondy_frames:frame(Hlc, State, Value).

put_batch(Bookie, Cells) ->
    bench_leveled:write(Bookie, [
        {add, Bucket, Key, Part, <<8:16, Hlc:64, Bytes/binary>>}
     || {Bucket, Key, Frame} <- Cells,
        {Hlc, State, Value} <- [bondy_frames:columns(Frame)],
        {Part, Bytes} <- [{?STATE, State}, {?VALUE, Value}]
    ]).

range(Bookie, Bucket, Low, Limit) ->
    Step = fun
        (_, {_, ?STATE}, _, {0, _, _} = Full) -> throw(Full);
        (_, {_, ?STATE}, State, {Left, _, Cells}) -> {Left, State, Cells};
        (_, {Key, ?VALUE}, Value, {Left, State, Cells}) -> {Left - 1, none, [{Key, joined(State, Value)} | Cells]}
    end,
    Span = {range, Bucket, {{Low, ?STATE}, <<"$all">>}},
    {async, Run} = leveled_bookie:book_headfold(Bookie, ?HEAD_TAG, Span, {Step, {Limit, none, []}}, false, true, false),
    lists:reverse(element(3, try Run() catch throw:Page -> Page end)).

%% Every cell is listed, read and decoded, and each that goes is a write of its own.
sweep(Bookie, Bucket, Stable) ->
    List = fun(_, {Key, ?STATE}, Keys) -> [Key | Keys]; (_, _, Keys) -> Keys end,
    {async, Run} = leveled_bookie:book_keylist(Bookie, ?HEAD_TAG, Bucket, {List, []}),
    Visit = fun(Key, Count) ->
        {ok, Frame} = get(Bookie, Bucket, Key),
        case bondy_frames:columns(Frame) of
            {_, <<2, Hlc:64>>, _} when Hlc < Stable ->
                ok = bench_leveled:write(Bookie, [{remove, Bucket, Key, Part, null} || Part <- [?STATE, ?VALUE]]),
                Count + 1;
            {_, <<1, _:64, Value/binary>>, _} ->
                _ = binary_to_term(Value),
                Count
        end
    end,
    lists:foldl(Visit, 0, lists:sort(Run())).
