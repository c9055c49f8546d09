%% Cell frames as Bondy's types write them, for the contract suite and the benchmarks.
-module(bondy_frames).

-export([frame/2, frame/3, columns/1, set/2, cleared/1, counter/2, ew_flag/2, dw_flag/2]).

frame(Hlc, State) -> <<2, 0, 8:16, Hlc:64, (sized(State))/binary>>.

frame(Hlc, State, Value) -> <<2, 128, 8:16, Hlc:64, (sized(State))/binary, (sized(Value))/binary>>.

sized(Bytes) -> <<(byte_size(Bytes)):32, Bytes/binary>>.

columns(<<2, 128, 8:16, Hlc:64, StateSize:32, State:StateSize/binary, Size:32, Value:Size/binary>>) ->
    {Hlc, State, Value}.

set(Hlc, Term) ->
    Value = term_to_binary(Term),
    frame(Hlc, <<1, Hlc:64, Value/binary>>, Value).

cleared(Hlc) -> frame(Hlc, <<2, Hlc:64>>, term_to_binary(undefined)).

%% Each origin has what it added and what it took away.
counter(Hlc, Origins) ->
    Entries = <<<<16:16, N:128, Added:64, Taken:64, 1:64>> || {N, {Added, Taken}} <- lists:enumerate(Origins)>>,
    Total = lists:sum([Added - Taken || {Added, Taken} <- Origins]),
    frame(Hlc, <<Hlc:64, (length(Origins)):32, Entries/binary>>, term_to_binary(Total)).

ew_flag(Hlc, Raised) -> flag(Hlc, [{<<1:128>>, 1} || Raised], Raised).

dw_flag(Hlc, Raised) -> flag(Hlc, {[{{<<1:128>>, 1}, enabled} || Raised], []}, Raised).

flag(Hlc, Dots, Raised) ->
    frame(Hlc, <<1, (term_to_binary({Dots, [{<<1:128>>, 2}], Hlc}))/binary>>, term_to_binary(Raised)).
