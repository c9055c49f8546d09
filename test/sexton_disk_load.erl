%% Writers that run on the controlling node, so that what they were told outlives the member that told them.
%% A model maps each key to the values that it may hold: more than one after a write of unknown fate.
-module(sexton_disk_load).

-export([start/3, await_answers/2, stop/1, check/2]).

-import(sexton_random, [pick/1]).

-include("sexton_test.hrl").

-define(WRITERS, 3).
-define(KEYS, 40).

%% Each write takes one of `Kinds': its options, and whether `ok' says that it is `durable' or only `buffered'.
start(Nodes, Kinds, Model) ->
    Answers = counters:new(1, []),
    Start = fun(Node, Writer, Seed) ->
        Own = maps:from_list([{Key, maps:get(Key, Model, [absent])} || Key <- keys(Node, Writer)]),
        sexton_case:in_background(fun() -> rand:seed(exsss, Seed), write(Node, Kinds, Answers, Own) end)
    end,
    {Answers, [Start(Node, Writer, rand:uniform(1 bsl 32)) || Node <- Nodes, Writer <- lists:seq(1, ?WRITERS)]}.

keys(Node, Writer) ->
    [sexton_cluster:key({Node, Writer, N}) || N <- lists:seq(1, ?KEYS)].

%% Until that many more writes have returned `ok'.
await_answers({Answers, _}, Count) ->
    Goal = counters:get(Answers, 1) + Count,
    sexton_nodes:until(fun() -> counters:get(Answers, 1) >= Goal end).

stop({_, Writers}) ->
    [Pid ! stop || {Pid, _} <- Writers],
    lists:foldl(fun(Writer, Model) -> maps:merge(Model, sexton_case:result(Writer)) end, #{}, Writers).

%% A writer whose node has gone writes no more.
write(Node, Kinds, Answers, Model) ->
    {Key, {Options, Promise}} = {pick(maps:keys(Model)), pick(Kinds)},
    %% Commits of these sizes take different ways to the disk.
    Value = pick([absent | [{erlang:unique_integer(), Size} || Size <- [10, 10, 10, 3000, 3000, 50000]]]),
    Doubtful = Model#{Key := [Value | map_get(Key, Model)]},
    Apply = fun(Db) -> sexton:apply({Db, t}, ?R, Key, operation(Value), Options) end,
    Next =
        try sexton_cluster:on(Node, Apply) of
            ok when Promise =:= durable -> counters:add(Answers, 1, 1), Model#{Key := [Value]};
            ok -> counters:add(Answers, 1, 1), Doubtful;
            {error, {storage, _}} -> receive after 5 -> Doubtful end;
            {error, {no_quorum, _}} -> Doubtful
        catch
            exit:_ -> gone
        end,
    receive
        stop when Next =:= gone -> Doubtful;
        stop -> Next
    after
        if Next =:= gone -> infinity; true -> 0 end -> write(Node, Kinds, Answers, Next)
    end.

operation(absent) -> clear;
operation({Id, Size}) -> {set, {Id, filler(Id, Size)}}.

filler(Id, Size) ->
    element(1, rand:bytes_s(Size, rand:seed_s(exsss, Id))).

%% Fails unless the node holds what the model allows. Gives the model of just that.
check(Node, Model) ->
    Held = sexton_cluster:on(Node, fun(Db) ->
        {ok, Rows} = sexton:list({Db, t}, ?R),
        maps:from_list([{Key, describe(Value)} || {Key, Value, _} <- Rows])
    end),
    ?assertEqual([], maps:keys(Held) -- maps:keys(Model)),
    maps:map(
        fun(Key, Allowed) ->
            Value = maps:get(Key, Held, absent),
            ?assert(lists:member(Value, Allowed), #{key => Key, holds => Value, allowed => Allowed}),
            [Value]
        end,
        Model
    ).

describe({Id, Filler}) ->
    Filler = filler(Id, byte_size(Filler)),
    {Id, byte_size(Filler)}.
