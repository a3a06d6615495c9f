services:
  private:
    logs: false
