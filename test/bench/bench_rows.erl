%% The rows: 16 random bytes of key and 100 of value. Each follows from its number, so no node has to keep them.
-module(bench_rows).

-export([start/0, row/1, key/1, row_bytes/0, block/1, block/2, each/2, batches/2, stream/3, sample/2]).
-export([digest/1, digest/3]).

-define(KEY, 16).
-define(VALUE, 100).
%% Large enough that the values in one compressed block seldom overlap.
-define(POOL, (4 bsl 20)).
-define(BATCH, 500).
-define(DIGEST_STEP, 10000).

%% On the node that checks the trials.
start() ->
    ?MODULE = ets:new(?MODULE, [named_table, public]),
    ok.

row(Id) ->
    <<Hash:32, _/binary>> = Key = key(Id),
    {Key, binary:part(pool(), Hash rem ?POOL, ?VALUE)}.

key(Id) ->
    erlang:md5(<<Id:64>>).

row_bytes() ->
    ?KEY + ?VALUE.

pool() ->
    case persistent_term:get(?MODULE, none) of
        none ->
            {Pool, _} = rand:bytes_s(?POOL + ?VALUE, rand:seed_s(exsss, 1)),
            persistent_term:put(?MODULE, Pool),
            Pool;
        Pool ->
            Pool
    end.

%% Rows made ahead of a timed loop. One binary costs the garbage collector nothing.
block(Ids) ->
    <<<<Key/binary, Value/binary>> || Id <- Ids, {Key, Value} <- [row(Id)]>>.

block(First, Last) ->
    block(lists:seq(First, Last)).

each(Fun, <<Key:?KEY/binary, Value:?VALUE/binary, Rest/binary>>) ->
    ok = Fun(Key, Value),
    each(Fun, Rest);
each(_Fun, <<>>) ->
    ok.

%% Gives `Fun' a block's rows, or a list's items, 500 at a time.
batches(_Fun, Empty) when Empty =:= <<>>; Empty =:= [] ->
    ok;
batches(Fun, Block) when is_binary(Block) ->
    {Batch, Rest} = split_binary(Block, min(?BATCH * row_bytes(), byte_size(Block))),
    ok = Fun([{Key, Value} || <<Key:?KEY/binary, Value:?VALUE/binary>> <= Batch]),
    batches(Fun, Rest);
batches(Fun, List) ->
    Batch = lists:sublist(List, ?BATCH),
    ok = Fun(Batch),
    batches(Fun, lists:nthtail(length(Batch), List)).

%% Likewise for the numbers from `First' to `Last', in little memory.
stream(_Fun, First, Last) when First > Last ->
    ok;
stream(Fun, First, Last) ->
    ok = Fun(lists:seq(First, min(Last, First + ?BATCH - 1))),
    stream(Fun, First + ?BATCH, Last).

%% Up to `Most' different numbers from 1 to `Count', scattered. The factor is a prime above any count.
sample(Most, Count) ->
    [N * 2654435761 rem Count + 1 || N <- lists:seq(1, min(Most, Count))].

%% A count and a checksum that do not depend on the order. An id is a number or `{First, Last}'.
digest(Ids) ->
    lists:foldl(fun add/2, {0, 0}, Ids).

add({First, Last}, {Count, Sum}) ->
    {Count + Last - First + 1, Sum + sum_to(Last) - sum_to(First - 1)};
add(Id, Digest) ->
    {Key, Value} = row(Id),
    digest(Key, Value, Digest).

%% Remembered, since most trials end with much the same rows.
sum_to(0) ->
    0;
sum_to(Last) ->
    case ets:lookup(?MODULE, Last) of
        [{_, Sum}] ->
            Sum;
        [] ->
            Step = (Last - 1) div ?DIGEST_STEP * ?DIGEST_STEP,
            Sum = sum_to(Step) + element(2, digest(lists:seq(Step + 1, Last))),
            true = ets:insert(?MODULE, {Last, Sum}),
            Sum
    end.

digest(Key, Value, {Count, Sum}) ->
    {Count + 1, Sum + erlang:crc32(erlang:crc32(Key), Value)}.
