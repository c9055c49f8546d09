%% `sexton_quorum' in plain Erlang, for well-formed clusters: the tests' oracle and the benchmark's peer.
-module(quorum_model).

-export([plan/1, recovery/2, apply_plan/2]).

plan(#{r := R, replicas := Replicas} = Cluster) ->
    Up = up(Replicas),
    Pins = maps:get(pins, Cluster, []),
    Decided = [{Key, decide(Versions, pinned(Pins, Versions), Up, R)} || {Key, Versions} <- keys(Up, Replicas)],
    Reclaimed = [Version || {_, {_, Gone, _}} <- Decided, Version <- Gone],
    Retained = [Version || {_, {Kept, _, _}} <- Decided, Version <- Kept],
    Blocked = [{Key, Blockers} || {Key, {_, _, [_ | _] = Blockers}} <- Decided],
    RetainedBytes = bytes(Retained),
    #{
        reclaimed => Reclaimed,
        retained => Retained,
        reclaimed_bytes => bytes(Reclaimed),
        retained_bytes => RetainedBytes,
        fits => RetainedBytes =< maps:get(budget, Cluster, infinity),
        unsafe => length(Up) < R orelse Blocked =/= [],
        no_quorum => length(Up) < R,
        lagging => lists:usort([Id || {_, Blockers} <- Blocked, Id <- Blockers]),
        blocked_by => maps:from_list(Blocked)
    }.

%% Gives `{Kept, Gone, Blockers}'. `Behind' are the replicas that retain nothing newer than the version at hand.
decide([{_, Newest, Holders} | Older], Pinned, Up, R) ->
    Step = fun({Rank, Version, Held}, {Behind, Kept, Gone, Blockers}) ->
        Exposed = length(Behind) >= R,
        case length(Up) < R orelse Exposed orelse lists:member(Rank, Pinned) of
            true when Exposed -> {Behind -- Held, [Version | Kept], Gone, lists:umerge(Behind, Blockers)};
            true -> {Behind -- Held, [Version | Kept], Gone, Blockers};
            false -> {Behind, Kept, [Version | Gone], Blockers}
        end
    end,
    {_, AllKept, AllGone, AllBlockers} = lists:foldl(Step, {Up -- Holders, [Newest], [], []}, Older),
    {lists:reverse(AllKept), lists:reverse(AllGone), AllBlockers}.

recovery(#{replicas := Replicas} = Cluster, Id) ->
    Ids = [Id | up(Replicas) -- [Id]],
    Needed = [
        {Version, Holders}
     || {_, [{Newest, _, _} | _] = Versions} <- keys(Ids, Replicas),
        Ranks <- [[Newest | pinned(maps:get(pins, Cluster, []), Versions)]],
        {Rank, Version, Holders} <- Versions,
        lists:member(Rank, Ranks)
    ],
    #{
        replica => Id,
        send => [Version || {Version, Holders} <- Needed, not lists:member(Id, Holders)],
        push => [Version || {Version, Holders} <- Needed, lists:usort(Holders) =:= [Id]],
        vv => lists:foldl(fun join/2, #{}, [map_get(vv, map_get(Each, Replicas)) || Each <- Ids])
    }.

apply_plan(Plan, #{replicas := Replicas} = Cluster) ->
    Cluster#{replicas := maps:map(fun(Id, Replica) -> change(Plan, Id, Replica) end, Replicas)}.

change(#{reclaimed := Gone}, _, #{up := true, versions := Held} = Replica) ->
    Replica#{versions := without(Held, Gone)};
change(#{replica := Id, send := Sent, vv := Raised}, Id, #{vv := VV, versions := Held} = Replica) ->
    Replica#{up := true, vv := join(VV, Raised), versions := Held ++ without(Sent, Held)};
change(#{push := Pushed}, _, #{up := true, versions := Held} = Replica) ->
    Replica#{versions := Held ++ without(Pushed, Held)};
change(_, _, Replica) ->
    Replica.

without(Versions, Unwanted) ->
    Set = maps:from_keys(Unwanted, []),
    [Version || Version <- Versions, not is_map_key(Version, Set)].

up(Replicas) ->
    lists:sort([Id || {Id, #{up := true}} <- maps:to_list(Replicas)]).

%% Each key in order, with its `{Rank, Version, Holders}' newest first.
keys(Ids, Replicas) ->
    Gather = fun(Id, Keys) -> gather(map_get(versions, map_get(Id, Replicas)), Id, Keys) end,
    [
        {Key, merge(lists:keysort(1, [{rank(Version), Version, Id} || {Version, Id} <- Copies]), [])}
     || {Key, Copies} <- lists:keysort(1, maps:to_list(lists:foldl(Gather, #{}, Ids)))
    ].

gather([#{key := Key} = Version | Versions], Id, Keys) ->
    gather(Versions, Id, Keys#{Key => [{Version, Id} | maps:get(Key, Keys, [])]});
gather([], _, Keys) ->
    Keys.

merge([{Rank, _, Id} | Copies], [{Rank, Version, Ids} | Rest]) -> merge(Copies, [{Rank, Version, [Id | Ids]} | Rest]);
merge([{Rank, Version, Id} | Copies], Merged) -> merge(Copies, [{Rank, Version, [Id]} | Merged]);
merge([], Merged) -> Merged.

rank(#{vv := VV, origin := Origin, seq := Seq}) ->
    {lists:sum(maps:values(VV)), Origin, Seq}.

pinned(Pins, Versions) ->
    [Rank || Pin <- Pins, {value, {Rank, _, _}} <- [lists:search(fun({_, V, _}) -> covers(Pin, V) end, Versions)]].

covers(Pin, #{vv := VV}) ->
    lists:all(fun({Id, Count}) -> Count =< maps:get(Id, Pin, 0) end, maps:to_list(VV)).

join(Left, Right) ->
    maps:merge_with(fun(_, A, B) -> max(A, B) end, Left, Right).

bytes(Versions) ->
    lists:foldl(fun(#{key := Key, value := Value}, Sum) -> Sum + byte_size(Key) + size_of(Value) + 48 end, 0, Versions).

size_of(deleted) -> 0;
size_of(Value) -> byte_size(Value).
