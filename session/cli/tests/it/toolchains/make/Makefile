app: app.c
	$(CC) -g -fsanitize=address -o $@ $<

check: app
	./app 3

overflow: app
	./app 4
