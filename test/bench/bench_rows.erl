%% The rows: 16 random bytes of key and 100 of value. Each follows from its number, so no node has to keep them.
-module(bench_rows).

-export([row/1, row_bytes/0, block/1, block/2, each/2, batches/3, shuffled/1, digest/1, digest/3]).

-define(KEY, 16).
-define(VALUE, 100).
%% Large enough that the values in one compressed block seldom overlap.
-define(POOL, (4 bsl 20)).

row(Id) ->
    <<Hash:32, _/binary>> = Key = erlang:md5(<<Id:64>>),
    {Key, binary:part(pool(), Hash rem ?POOL, ?VALUE)}.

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

batches(_Fun, _Size, <<>>) ->
    ok;
batches(Fun, Size, Block) ->
    {Batch, Rest} = split_binary(Block, min(Size * row_bytes(), byte_size(Block))),
    ok = Fun([{Key, Value} || <<Key:?KEY/binary, Value:?VALUE/binary>> <= Batch]),
    batches(Fun, Size, Rest).

%% 1 to `Count' in another order. The factor is a prime above any count.
shuffled(Count) ->
    [N * 2654435761 rem Count + 1 || N <- lists:seq(1, Count)].

%% A count and a checksum that do not depend on the order.
digest(Ids) ->
    lists:foldl(fun(Id, Digest) -> {Key, Value} = row(Id), digest(Key, Value, Digest) end, {0, 0}, Ids).

digest(Key, Value, {Count, Sum}) ->
    {Count + 1, Sum + erlang:crc32(erlang:crc32(Key), Value)}.
