#include "check.h"

int main(void)
{
    test_round_trip();
    test_settings();
    test_threads();
    test_bad_input();
    test_process();
    puts("all passed");
    return 0;
}
