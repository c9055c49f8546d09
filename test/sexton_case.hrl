-include_lib("stdlib/include/assert.hrl").

%% The realm and the key, where a case needs only one.
-define(R, <<"realm">>).
-define(K, <<"key">>).

-define(HOUR, 3600000).
-define(YEAR, (365 * 24 * ?HOUR)).

-define(assertBadarg(Cause, Call), sexton_case:assert_badarg(Cause, fun() -> Call end)).
