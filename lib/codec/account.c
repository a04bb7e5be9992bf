#include "codec/account.h"

#define TRIALS_ONE_IN 100
#define FIRST_TRIAL_PART 16 /* of a call, since the device may be any number of times slower */
#define MOST_SAVED (100 * MILLISECOND) /* that a device which has become slow can lose again */
#define LONGEST_STREAK 256             /* then the CPU is measured again */

struct account *account_of(struct accounts *accounts, const struct call *call, bool submitted)
{
    size_t shape = call->kind == CALL_UPDATE ? MAX_PARITY + 1 : call->work.outputs;
    size_t size = 0, units = call->bytes * call->work.inputs / ACCOUNT_LEAST_BYTES;

    while (size + 1 < ACCOUNT_SIZES && (units /= 2))
        size++;
    return &accounts->of[shape][size][call->direct][submitted];
}

static double cpu_time(const struct account *account, const struct call *call)
{
    return account->cpu_cost * (double)call->bytes;
}

/*
 * What the account must hold for the device to have one more call: a third of the loss that is
 * expected of it, so that at no moment have trials cost much over three hundredths, or else the
 * CPU's time. A direct call is likely to gain, and needs far less. Its first trial is no guide
 * either, if it is submitted, since that trial is waited for at once.
 */
static double stake(const struct account *account, const struct call *call)
{
    double loss = account->device_cost * (double)call->bytes - cpu_time(account, call);

    return MAX(loss / 3, cpu_time(account, call)) / (call->direct ? 32 : 1) *
           (account->pending + 1);
}

size_t account_share(struct account *account, const struct call *call)
{
    if (account->cpu_cost == 0 || account->streak >= LONGEST_STREAK ||
        account->balance < stake(account, call))
        return 0;
    account->pending++;
    account->streak++;
    if (account->device_cost > 0)
        return call->bytes;
    return MIN(round_up(divide_up(call->bytes, FIRST_TRIAL_PART), call->work.block_size),
               call->bytes);
}

/* The cost falls at once and rises slowly, and a call earns no more than that cost allows. So a
 * page fault or a lost time slice does not flatter the device. */
void account_note_cpu(struct account *account, const struct call *call, int64_t time)
{
    double cost = (double)time / (double)call->bytes;

    account->cpu_cost = account->cpu_cost > 0 ? MIN(cost, account->cpu_cost * 1.125) : cost;
    account->balance += cpu_time(account, call) / TRIALS_ONE_IN;
    account->streak = 0;
}

void account_note_device(struct account *account, const struct call *call, int64_t time)
{
    account->device_cost = (double)MAX(time, 1) / (double)call->bytes;
    account->balance += cpu_time(account, call) - (double)time;
    account->balance = MIN(account->balance, stake(account, call) + (double)MOST_SAVED);
    account->pending--;
}
