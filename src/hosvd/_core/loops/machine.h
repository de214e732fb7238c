/* The size of each parallel region's team: the threads asked for, less those that other work keeps from a core.
 *
 * A region ends when its last thread does, and GNU's threads spin while they wait. So one thread that has lost its
 * core, to another process or to NumPy's BLAS, holds up all the others for a whole time slice, in every region.
 * Linux records how long each thread has been ready without running, and the team shrinks by the cores that this
 * shows to be missing. Kernels cut their work by the threads asked for, so the team's size never changes a result.
 */
#if defined(__linux__) && defined(_OPENMP)
#include <fcntl.h>
#include <omp.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#define LOOK_SECONDS 0.004 /* about one time slice; a look takes a few thousandths of that */
#define CROWDED_SHARE 0.25 /* a thread that shares its core waits half of the time */
/* A smaller team stays for this long before the whole one is tried again. A try that fails costs a few time slices,
 * so the stay doubles with each, until a try has lasted for CALM_LOOKS. */
#define LEAST_STAY 0.02
#define LONGEST_STAY 1.0
#define CALM_LOOKS 8

static double seconds_of(clockid_t clock) {
    struct timespec time;
    clock_gettime(clock, &time);
    return time.tv_sec + 1e-9 * time.tv_nsec;
}

/* Of the time for which this thread has wanted a core since it last asked, the share for which it had none. */
static double waiting_share(void) {
    static __thread double waited_before, ran_before;
    char text[96] = {0}, *second;
    int file = open("/proc/thread-self/schedstat", O_RDONLY | O_CLOEXEC);
    if (file < 0) return 0;
    ssize_t length = read(file, text, sizeof text - 1);
    close(file);
    if (length <= 0) return 0;
    strtoull(text, &second, 10);
    double waited = 1e-9 * strtoull(second, NULL, 10) - waited_before;
    double ran = seconds_of(CLOCK_THREAD_CPUTIME_ID) - ran_before;
    waited_before += waited, ran_before += ran;
    return waited > 0 && ran >= 0 ? waited / (waited + ran) : 0;
}

static int missing_cores(int threads) {
    double missing = 0;
#pragma omp parallel num_threads(threads) reduction(+ : missing)
    {
        double share = waiting_share();
        if (share > CROWDED_SHARE) missing += share;
    }
    return missing == 0 ? 0 : missing < 1 ? 1 : (int)(missing + 0.5);
}

/* Each thread that calls us has an OpenMP team of its own, and so its own record. */
static int team_size(int threads) {
    static __thread struct {
        double next_look, stay, stay_ends;
        int limit, calm_looks, was_crowded; /* no limit is 0 */
    } team;
    if (threads <= 1) return 1;
    double now = seconds_of(CLOCK_MONOTONIC);
    int starting = !team.next_look || (team.limit && now >= team.stay_ends);
    if (starting) team.limit = 0;
    int size = team.limit && team.limit < threads ? team.limit : threads;
    if (size == 1 || (!starting && now < team.next_look)) return size;

    int missing = missing_cores(size); /* a team that starts only sets its clocks */
    now = seconds_of(CLOCK_MONOTONIC);
    team.next_look = now + LOOK_SECONDS;
    if (starting) return size;
    /* Even an idle system takes a core for a moment now and then, so a calm team waits for a second look. */
    int may_pass = !team.stay && !team.was_crowded;
    team.was_crowded = missing;
    if (!missing || may_pass) {
        if (!team.limit && team.calm_looks < CALM_LOOKS && ++team.calm_looks == CALM_LOOKS) team.stay = 0;
        return size;
    }
    if (!team.limit) {
        team.stay = !team.stay ? LEAST_STAY : 2 * team.stay < LONGEST_STAY ? 2 * team.stay : LONGEST_STAY;
        team.stay_ends = now + team.stay;
        team.calm_looks = 0;
    }
    return team.limit = size > missing ? size - missing : 1;
}
#else
#define team_size(threads) (threads)
#endif
