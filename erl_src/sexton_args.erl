%% @private Arguments of the wrong shape, and the `badarg' that says which.
-module(sexton_args).

-export([badarg/1, check_cell/2, check_bounds/3, bad_cell/1, format_error/2]).

-spec check_cell(term(), term()) -> ok.
check_cell(Realm, _Key) when not is_binary(Realm) ->
    badarg("the realm must be a binary");
check_cell(_Realm, Key) when not is_binary(Key) ->
    badarg("the key must be a binary");
check_cell(Realm, _Key) ->
    case binary:match(Realm, <<0>>) of
        nomatch -> ok;
        _ -> badarg("the realm must not hold a NUL byte")
    end.

-spec check_bounds(term(), term(), term()) -> ok.
check_bounds(Realm, Low, High) when is_binary(High); High =:= infinity -> check_cell(Realm, Low);
check_bounds(_, _, _) -> badarg("the upper bound must be a binary or infinity").

%% Finds out why the native side refused one of these realms and keys.
-spec bad_cell([{term(), term()}]) -> no_return().
bad_cell(Cells) ->
    lists:foreach(fun({Realm, Key}) -> check_cell(Realm, Key) end, Cells),
    badarg("the table handle is not one that sexton:open_table/3 gave").

%% The arguments are left out, since they may hold a user's values.
-spec badarg(unicode:chardata()) -> no_return().
badarg(Cause) ->
    erlang:error(badarg, none, [{error_info, #{module => ?MODULE, cause => unicode:characters_to_binary(Cause)}}]).

%% The shell calls this to print the cause.
-spec format_error(term(), erlang:stacktrace()) -> #{general => binary()}.
format_error(_Reason, [{_, _, _, Info} | _]) ->
    #{general => map_get(cause, proplists:get_value(error_info, Info))}.
