/* Holds a pod's namespaces open. Where containers share their processes, it also reaps orphans. */
#include <signal.h>
#include <stddef.h>

int main(void) {
  sigset_t endings;
  int received;
  signal(SIGCHLD, SIG_IGN);
  sigemptyset(&endings);
  sigaddset(&endings, SIGINT);
  sigaddset(&endings, SIGTERM);
  sigprocmask(SIG_BLOCK, &endings, NULL);
  return sigwait(&endings, &received);
}
