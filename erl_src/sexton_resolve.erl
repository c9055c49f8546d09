%% @private Runs a call on the database, table and options that its caller named, or says why it cannot.
-module(sexton_resolve).

-export([with/4, with_db/2, with_table/2, with_table/3, with_options/3]).

-include("sexton.hrl").

-type result(T) :: T | {error, term()}.

-spec with_db(sexton:db(), fun((sexton_registry:db()) -> T)) -> result(T).
with_db(Db, Fun) ->
    case sexton_registry:db(Db) of
        #sexton_db{} = Found -> Fun(Found);
        Error -> Error
    end.

-spec with(sexton:table(), sexton:options(), map(), fun((sexton_registry:table(), map()) -> T)) -> result(T).
with(Name, Options, Defaults, Fun) ->
    with_options(Options, Defaults, fun(Checked) ->
        with_table(Name, Checked, fun(Table) -> Fun(Table, Checked) end)
    end).

-spec with_table(sexton:table(), fun((sexton_registry:table()) -> T)) -> result(T).
with_table(Name, Fun) ->
    with_table(Name, #{}, Fun).

-spec with_table(sexton:table(), sexton:options(), fun((sexton_registry:table()) -> T)) -> result(T).
with_table(Name, Options, Fun) ->
    case sexton_registry:table(Name) of
        #sexton_table{} = Table -> Fun(Table);
        {error, bootstrapping} -> with_table_to_come(Name, Options, Fun);
        Error -> Error
    end.

with_table_to_come({Db, _} = Name, Options, Fun) ->
    Given = [Pair || {timeout, _} = Pair <- sexton_options:pairs(Options)],
    with_options(Given, #{timeout => ?TIMEOUT}, fun(#{timeout := Timeout}) ->
        with_db(Db, fun(#sexton_db{native = Native}) ->
            case sexton_call:serving(Native, Timeout, fun() -> sexton_registry:table(Name) end) of
                #sexton_table{} = Table -> Fun(Table);
                Error -> Error
            end
        end)
    end).

-spec with_options(sexton:options(), map(), fun((map()) -> T)) -> result(T).
with_options(Options, Defaults, Fun) ->
    case sexton_options:call(Options, Defaults) of
        {ok, Checked} -> Fun(Checked);
        Error -> Error
    end.
