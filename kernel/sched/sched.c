// Round-robin scheduling, sleep and wake-up.
#include "dev/clock.h"
#include "mm/pti.h"
#include "mm/uaccess.h"
#include "sched/task.h"

struct task *current, *tasks;
bool need_resched;

static struct task *next_runnable(void) {
    for (struct task *task = current->next; task; task = task->next)
        if (task->state == TASK_RUNNABLE)
            return task;
    for_each_task(task)
        if (task->state == TASK_RUNNABLE)
            return task;
    return NULL;
}

// A task cannot free the stack that it stands on, so the next one does.
static void finish_switch(struct task *previous) {
    if (previous && previous->state == TASK_DEAD)
        task_free(previous);
}

static void context_switch(struct task *next) {
    struct task *previous = current;
    fpu_save(&previous->fpu);
    segments_save(&previous->segments);

    current = next;
    pti_switch_mm(next->mm);
    entry_switch_task(next->stack_top);
    segments_load(&next->segments);
    fpu_load(&next->fpu);
    finish_switch(switch_stacks(previous, &previous->saved_rsp, next->saved_rsp));
}

// Called by ret_from_fork.
void task_first_run(struct task *previous) {
    finish_switch(previous);
    if (current->set_child_tid)
        copy_to_user(current->set_child_tid, &current->tid, sizeof(current->tid));
    exit_work(task_regs(current));
}

// There is no idle task: the last task to sleep waits here, on its own stack.
void schedule(void) {
    struct task *next;
    while (!(next = next_runnable()))
        asm volatile("sti; hlt; cli" : : : "memory"); // STI holds interrupts until after HLT
    need_resched = false;
    if (next != current)
        context_switch(next);
}

// For long system calls: lets interrupts in, and other tasks run if their turn has come.
void preemption_point(void) {
    asm volatile("sti; nop; cli" : : : "memory");
    if (need_resched)
        schedule();
}

// Any signal also ends the sleep, so callers test their condition in a loop.
void sleep_on(const void *channel, u64 deadline) {
    current->channel = channel;
    current->deadline = deadline;
    current->state = TASK_SLEEPING;
    schedule();
}

// Sleeps and returns 0, or returns the reason to stop waiting.
int sleep_interruptible(const void *channel, u64 deadline) {
    if (signal_pending())
        return -ERESTARTSYS;
    if (deadline != FOREVER && clock_now() >= deadline)
        return -ETIMEDOUT;
    sleep_on(channel, deadline);
    return 0;
}

void wake_task(struct task *task) {
    if (task->state == TASK_SLEEPING)
        task->state = TASK_RUNNABLE;
}

void wake_up(const void *channel) {
    for_each_task(task)
        if (task->channel == channel)
            wake_task(task);
}

long sys_sched_yield(void) {
    schedule();
    return 0;
}
