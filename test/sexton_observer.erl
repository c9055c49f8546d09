%% Keeps what a node logs, and the stalls that it tells `telemetry' of, in place of printing them.
-module(sexton_observer).

-export([start/0, clear/0, logged/0, stall_events/0]).
-export([log/2, note_stall/4]).

start() ->
    ets:new(?MODULE, [named_table, public, ordered_set, {heir, spawn(timer, sleep, [infinity]), none}]),
    ok = logger:remove_handler(default),
    ok = logger:add_handler(?MODULE, ?MODULE, #{}),
    case application:ensure_all_started(telemetry) of
        {ok, _} -> telemetry:attach(?MODULE, [sexton, reclamation, stalled], fun ?MODULE:note_stall/4, none);
        {error, _} -> ok
    end.

clear() ->
    ets:delete_all_objects(?MODULE).

%% `[{Level, Text}]'
logged() ->
    noted(log).

%% The metadata of each `[sexton, reclamation, stalled]'.
stall_events() ->
    noted(stall).

noted(Kind) ->
    lists:append(ets:match(?MODULE, {'_', Kind, '$1'})).

log(#{level := Level} = Event, _Config) ->
    note(log, {Level, unicode:characters_to_list(logger_formatter:format(Event, #{template => [msg]}))}).

note_stall(_Event, _Measurements, Metadata, _Config) ->
    note(stall, Metadata).

note(Kind, Entry) ->
    ets:insert(?MODULE, {erlang:unique_integer([monotonic]), Kind, Entry}).
