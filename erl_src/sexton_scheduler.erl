%% @private The timers. Each only tells the replica that its time has come.
-module(sexton_scheduler).
-behaviour(gen_server).

-export([start_link/1, init/1, handle_call/3, handle_cast/2, handle_info/2]).

-include("sexton.hrl").

-define(TIMERS, #{
    sync => sync_interval,
    compaction => compaction_interval,
    reclaim => reclaim_interval,
    retirement => retirement_interval
}).

-spec start_link(sexton_registry:db()) -> gen_server:start_ret().
start_link(Db) ->
    gen_server:start_link(?MODULE, Db, []).

-spec init(sexton_registry:db()) -> {ok, sexton_registry:db()}.
init(Db) ->
    lists:foreach(fun(Timer) -> arm(Timer, Db) end, maps:keys(?TIMERS)),
    {ok, Db}.

-spec handle_call(term(), gen_server:from(), Db) -> {reply, {error, unknown_call}, Db}.
handle_call(_Request, _From, Db) ->
    {reply, {error, unknown_call}, Db}.

-spec handle_cast(term(), Db) -> {noreply, Db}.
handle_cast(_Request, Db) ->
    {noreply, Db}.

-spec handle_info(term(), sexton_registry:db()) -> {noreply, sexton_registry:db()}.
handle_info({due, Timer}, #sexton_db{native = Native} = Db) ->
    case sexton_nif:has_applier(Native) of
        true -> sexton_nif:timer(Native, Timer);
        false when Timer =:= reclaim -> sexton_events:no_applier(Db);
        false -> ok
    end,
    arm(Timer, Db),
    {noreply, Db};
handle_info(_Other, Db) ->
    {noreply, Db}.

arm(Timer, #sexton_db{options = Options}) ->
    case maps:get(maps:get(Timer, ?TIMERS), Options) of
        infinity -> ok;
        Interval -> _ = erlang:send_after(Interval, self(), {due, Timer}), ok
    end.
