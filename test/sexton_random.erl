%% Random choices, from the calling process's generator.
-module(sexton_random).

-export([seed/0, pick/1, shuffled/1]).

%% SEED repeats a run's choices, though not its timing.
seed() ->
    Seed = list_to_integer(os:getenv("SEED", integer_to_list(rand:uniform(1 bsl 32)))),
    ct:log("SEED=~b", [Seed]),
    rand:seed(exsss, Seed).

pick(Choices) ->
    lists:nth(rand:uniform(length(Choices)), Choices).

shuffled(List) ->
    [Item || {_, Item} <- lists:sort([{rand:uniform(), Item} || Item <- List])].
