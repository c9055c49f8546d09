%% What any suite or helper may use.
-include_lib("common_test/include/ct.hrl").
-include_lib("stdlib/include/assert.hrl").

%% The realm that the helpers write to, and the key where a case needs only one.
-define(R, <<"r">>).
-define(K, <<"key">>).

-define(LWW, lww_register).
-define(MIB, (1 bsl 20)).
-define(HOUR, 3600000).
-define(YEAR, (365 * 24 * ?HOUR)).

-define(assertBadarg(Cause, Call), sexton_case:assert_badarg(Cause, fun() -> Call end)).
