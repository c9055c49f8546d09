%% @private
-module(sexton_app).
-behaviour(application).

-export([start/2, stop/1]).

-spec start(application:start_type(), term()) -> {ok, pid()} | {error, term()}.
start(_Type, _Args) ->
    sexton_sup:start_link(sexton_options:pairs(application:get_env(sexton, databases, #{}))).

-spec stop(term()) -> ok.
stop(_State) ->
    ok.
