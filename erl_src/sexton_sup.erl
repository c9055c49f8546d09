%% @private Supervises the databases that are not in their user's own tree.
-module(sexton_sup).
-behaviour(supervisor).

-export([start_link/1, start_database/2, init/1]).

-spec start_link([{atom(), sexton:options()}]) -> {ok, pid()} | {error, term()}.
start_link(Databases) ->
    {ok, Supervisor} = supervisor:start_link({local, ?MODULE}, ?MODULE, []),
    start_each(Databases, Supervisor).

start_each([], Supervisor) ->
    {ok, Supervisor};
start_each([{Name, Options} | Rest], Supervisor) ->
    case start_database(Name, Options) of
        {ok, _} ->
            start_each(Rest, Supervisor);
        {error, Reason} ->
            ok = gen_server:stop(Supervisor),
            {error, {Name, Reason}}
    end.

-spec start_database(atom(), sexton:options()) -> {ok, pid()} | {error, term()}.
start_database(Name, Options) ->
    try
        supervisor:start_child(?MODULE, [Name, sexton_options:anchored(Options)])
    catch
        exit:_ApplicationStopped -> {error, closed}
    end.

-spec init([]) -> {ok, {supervisor:sup_flags(), [supervisor:child_spec()]}}.
init([]) ->
    ok = sexton_registry:create(),
    ok = sexton_feed:create(),
    Database = #{
        id => database, start => {sexton_db_sup, start_link, []}, restart => transient, type => supervisor
    },
    {ok, {#{strategy => simple_one_for_one, intensity => 50, period => 5}, [Database]}}.
