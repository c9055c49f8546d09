%% For each CRDT, two operations and what each reads as on a key that holds nothing else.
%% Where the type merges writes, anything left of the first changes what the second reads as.
-module(sexton_samples).

-export([crdts/0, tables/0, op/2, value/2]).

samples() ->
    Set = {{{add, old}, [old]}, {{add, new}, [new]}},
    Map = {{{put, old, 1}, #{old => [1]}}, {{put, new, 2}, #{new => [2]}}},
    Counter = {{{inc, 10}, 10}, {{inc, 3}, 3}},
    Flag = {{enable, true}, {enable, true}},
    #{
        lww_register => {{{set, old}, old}, {{set, new}, new}},
        mv_register => {{{set, old}, [old]}, {{set, new}, [new]}},
        max_register => {{{set, 9}, 9}, {{set, 1}, 1}},
        min_register => {{{set, 1}, 1}, {{set, 9}, 9}},
        g_counter => Counter, pn_counter => Counter,
        g_set => Set, two_p_set => Set, aw_set => Set, rw_set => Set,
        aw_map => Map, rw_map => Map,
        ew_flag => Flag, dw_flag => Flag
    }.

crdts() ->
    lists:sort(maps:keys(samples())).

%% The `tables' option for one table of each type, named after it.
tables() ->
    maps:from_list([{Crdt, #{crdt => Crdt}} || Crdt <- crdts()]).

op(Crdt, Which) ->
    element(1, sample(Crdt, Which)).

value(Crdt, Which) ->
    element(2, sample(Crdt, Which)).

sample(Crdt, old) -> element(1, map_get(Crdt, samples()));
sample(Crdt, new) -> element(2, map_get(Crdt, samples())).
