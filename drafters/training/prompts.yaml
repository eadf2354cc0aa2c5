# Prompts for a chat model to answer when a recipe names none. They were written by a language model.
# Each {name} in a template is filled from that list; {small} and {large} are numbers.
templates:
  - "What is {topic}?"
  - "Explain {topic} to {reader}."
  - "Give me a short overview of {topic}, with an example."
  - "Why does {topic} matter? Give {small} reasons."
  - "What do people most often get wrong about {topic}?"
  - "How is {topic} related to {topic}?"
  - "Write {form} about {topic} for {reader}."
  - "Describe the history of {topic} and its effect on everyday life."
  - "Discuss the advantages and drawbacks of {topic}. Be {tone}."
  - "Suggest {small} discussion questions on {topic} for {reader}."
  - "How do I {chore}?"
  - "I need to {chore}, and I have never done it. Where should I start?"
  - "Make a step-by-step plan to {chore}."
  - "My {relation} wants to {chore}. What advice should I give?"
  - "What mistakes should I avoid when I {chore}?"
  - "Write a {tone} email to my {relation} about {occasion}."
  - "Draft a short message to my {relation} about {occasion}. Keep it {tone}."
  - "Write {form} about {occasion}."
  - "Write a story in which {role} finds {thing} in {place}."
  - "Describe {thing} in a vivid paragraph."
  - "Write {form} about {place}, in a {tone} voice."
  - "Pretend that you are {role}. Tell me about your day."
  - "You are {role}. Someone asks you about {topic}. Answer in character."
  - "Act as {role} and help me {chore}."
  - "Plan a trip of {small} days to {place}."
  - "What is {place} known for?"
  - "Compare life in {place} with life in {place}."
  - "Who was {figure}, and why are they remembered?"
  - "when did {figure} live"
  - "what is {figure} best known for"
  - "where is {place} and how many people live there"
  - "{fact}"
  - "{fact} Explain your answer."
  - "{name} has {large} {goods} and gives {small} to each of {small} friends. How many {goods} are left?"
  - "A shop sells {goods} for ${small} each. {name} buys {small} and pays with ${large}. How much change is there?"
  - "{name} makes {small} {goods} an hour and works {small} hours a day. How many is that in {small} weeks?"
  - "{name} has twice as many {goods} as {name}, who has {large}. How many do they have together? Think step by step."
  - "The price of some {goods} is ${large}, and it falls by {small}0%. What is the new price?"
  - "Solve for x: {small}x + {small} = {large}. Show your work."
  - "A rectangle is {small} m wide and {large} m long. Find its area and its perimeter."
  - "A bag holds {small} red and {small} blue {goods}. What is the probability of drawing a red one?"
  - "{name} is older than {name}, and {name} is the youngest. What can we conclude? Give your reasoning."
  - "Write a Python function to {task}."
  - "Write a Python function to {task}. Include a docstring and an example."
  - "Write a {code} program to {task}."
  - "How would you {task} in {code}? Explain the approach and its complexity."
  - "Complete this code:\n```python\ndef solve(data):\n    \"\"\"Use data to {task}.\"\"\"\n```"
  - "Write unit tests for a function that should {task}."
  - "Translate into {language}: {sentence}"
  - "Translate this into English: {foreign}"
  - "Rewrite this sentence to sound more {tone}: {sentence}"
  - "Is this positive, negative or neutral, and why? \"{sentence}\""
  - "Continue the story: {sentence}"
  - "Summarize: {passage}"
  - "{passage}\n\nWhat are the main points of this text?"
  - "Rewrite the following for {reader}:\n{passage}"
  - "List the names, places and numbers in this text, as JSON:\n{passage}"
lists:
  topic: [photosynthesis, inflation, machine learning, the water cycle, democracy, evolution, climate change, vaccination,
    quantum mechanics, the Roman Empire, jazz, supply and demand, plate tectonics, the immune system, cryptography,
    black holes, the Industrial Revolution, renewable energy, meditation, the stock market, DNA, cloud computing, Stoicism,
    the Cold War, electric cars, gravity, social media, free trade, the Renaissance, sleep, probability, recycling,
    the printing press, remote work, antibiotics, chess, volcanoes, copyright, neural networks, taxation, the Silk Road,
    nuclear power, memory, architecture, ocean currents, relativity, impressionism, databases, human rights, nutrition,
    the internet, calculus, migration, opera, biodiversity, compound interest, linguistics, space travel, advertising,
    the French Revolution, electricity, ethics, agriculture, football, cinema, statistics, mental health, robotics,
    ancient Egypt, public transport, chemical bonding, journalism, the United Nations, video games, Buddhism, earthquakes,
    operating systems, insurance, mythology, genetics, leadership, thermodynamics, photography, the solar system,
    elections, data privacy, coral reefs, higher education, tourism, the scientific method]
  reader: [a child, a beginner, a high school student, a busy manager, an expert, my grandmother, a sceptic, new employees]
  form: [a poem, a blog post, a short essay, a speech, a news article, a dialogue, an outline, a review, a song, a report]
  tone: [formal, friendly, funny, polite, persuasive, concise, dramatic, cheerful, professional, honest]
  chore: [bake bread, learn Spanish, save money for a house, prepare for a job interview, train for a marathon, grow tomatoes,
    start a small business, fix a leaking tap, write a cover letter, study for an exam, sleep better, cook rice,
    teach a puppy to sit, negotiate a raise, build a website, play the guitar, plan a wedding, change a flat tire,
    give a presentation, cope with stress, buy a used car, paint a room, make new friends, back up my computer,
    make a vegetarian dinner, run a team meeting, write a novel, eat more healthily, pay off a loan, move abroad,
    organise my time, apologise to a friend, market a new product, learn to swim, choose a laptop, clean an oven,
    design an experiment, analyse survey data, resolve a conflict at work, pack for a camping trip]
  relation: [manager, sister, landlord, teacher, colleague, best friend, client, father, neighbour, team, doctor, daughter]
  occasion: [a missed deadline, a birthday party, a new job, a broken heater, a holiday request, a late delivery, a retirement,
    the quarterly results, a change of plans, a charity run, a lost wallet, a product launch, a graduation, a refund,
    moving to a new city, a school trip, a project update, a family dinner]
  role: [a pirate, a detective, a nurse, an astronaut, a chef, a medieval knight, a robot, a travel guide, a farmer, a lawyer,
    a wizard, an old fisherman, a software engineer, a history professor, a football coach, a cat, a therapist, a painter]
  thing: [a rusty key, an old map, a thunderstorm, a crowded market, a silver coin, an abandoned house, a letter, a sunrise,
    a broken clock, a hidden door, a dragon's egg, a quiet library, a frozen lake, a suitcase full of money]
  place: [Tokyo, Paris, Brazil, Kenya, New York, Iceland, India, Rome, Australia, Cairo, Canada, Mexico City, London, Vietnam,
    Berlin, the Alps, California, Istanbul, China, Peru, Scotland, Texas, Greece, South Africa, Chicago, Spain]
  figure: [Marie Curie, Abraham Lincoln, Cleopatra, Isaac Newton, Nelson Mandela, William Shakespeare, Frida Kahlo, Mozart,
    Ada Lovelace, Genghis Khan, Charles Darwin, Jane Austen, Napoleon, Alan Turing, Mahatma Gandhi, Elvis Presley,
    Leonardo da Vinci, Queen Victoria, Socrates, Rosa Parks, Muhammad Ali, Walt Disney, George Washington, Confucius]
  fact: ["Why is the sky blue?", "Who wrote Moby-Dick?", "What is the longest river in Africa?", "How do planes stay up?",
    "When did the Berlin Wall fall?", "How many bones does a human have?", "What causes the seasons?", "Do fish sleep?",
    "Which planet is the hottest?", "Who painted The Starry Night?", "What does a CPU do?", "Why do leaves change colour?",
    "Where were the first modern Olympics held?", "What is the boiling point of water?", "How is cheese made?",
    "What language is spoken in Austria?", "Who invented the telephone?", "Why do we have leap years?", "Who are you?",
    "Is a tomato a fruit?", "How far away is the Moon?", "What is the difference between a virus and a bacterium?"]
  name: [Ana, Ben, Chloe, David, Emma, Farid, Grace, Hiro, Isabel, Jack, Kofi, Lily, Maria, Noah, Olga, Priya, Sam, Tom]
  goods: [apples, books, marbles, cookies, tickets, pencils, eggs, shirts, stamps, flowers, bottles, toys, chairs, cakes]
  code: [Python, JavaScript, Java, C++, Go, Rust, TypeScript, Bash]
  task: [reverse a string, find the largest number in a list, count the vowels in a word, sort records by date, parse a CSV file,
    do a binary search, flatten a nested list, compute a factorial, transpose a matrix, validate an email address,
    group words by their first letter, convert Celsius to Fahrenheit, find the median of some numbers, walk a binary tree,
    read a JSON file and print its keys, implement a stack, find the shortest path in a graph, remove repeated items,
    check whether a year is a leap year, sum the even numbers in a range, download a web page, rotate an array,
    reverse a linked list, split a sentence into words, generate a random password, merge two dictionaries,
    find the most common character, convert a number to binary, cache the results of a function, compute a moving average,
    check whether two words are anagrams, list the files in a folder, simulate a bank account, solve a quadratic equation]
  language: [French, German, Spanish, Italian]
  sentence: ["The train was late again, and nobody told us why.", "She opened the box and could not believe her eyes.",
    "We would like to book a table for four on Friday.", "The new phone is fast, but its battery barely lasts a day.",
    "The government announced new rules for small businesses.", "It rained all night, and the river rose by morning.",
    "I have never eaten a better meal in my life.", "The team lost the match in the final minute.",
    "Please send me the report before the end of the week.", "At midnight the lights of the town went out."]
  foreign: ["Der Zug nach Hamburg fährt heute eine Stunde später ab.", "Die Firma will im nächsten Jahr mehr Leute einstellen.",
    "Le musée est fermé le lundi, mais le jardin reste ouvert.", "Nous avons passé une très bonne soirée chez nos voisins.",
    "El alcalde dijo que las obras terminarán en marzo.", "Mi hermana vive cerca del mar desde hace diez años.",
    "Domani andiamo al mercato a comprare la frutta.", "Am Wochenende soll es im ganzen Land wieder kälter werden."]
  passage:
    - The city council voted 7 to 2 on Monday to turn a disused railway yard into a park. Work will begin in April and is
      expected to cost $12 million. Shop owners said they feared the loss of parking, but the mayor promised a new bus route.
    - Researchers followed 4,000 adults for nine years and found that those who walked for half an hour a day had fewer heart
      problems. The authors warned that the study shows a link and not a cause, and called for a controlled trial.
    - The company reported a profit of $85 million for the third quarter, down 6% from a year earlier. Its chief executive
      blamed higher shipping costs, and said that two factories in Ohio would close by June.
    - Police rescued three climbers from a ledge on Sunday after a storm cut off their route. One was taken to hospital with a
      broken ankle. Officials urged visitors to check the forecast before they set out.
    - The home side came from two goals down to win 3-2 on Saturday, with the captain scoring in the 89th minute. The victory
      lifts them to fourth in the league, five points behind the leaders with six games left.
    - Honeybees tell each other where flowers are by dancing. The angle of the dance gives the direction relative to the sun,
      and its length gives the distance. Karl von Frisch shared a Nobel Prize in 1973 for work that explained it.
    - The Suez Canal opened in 1869 after ten years of digging. It joins the Mediterranean to the Red Sea, and spares ships the
      voyage around Africa. Egypt took control of it in 1956.
    - I ordered a jacket three weeks ago and it arrived in the wrong size. I have written twice and had no answer. I would like
      a full refund, including the $9 that I paid for delivery.
    - A judge sentenced a former accountant to four years in prison for taking $300,000 from a children's charity. The court
      heard that he had hidden the payments for six years. His lawyer said that he would appeal.
    - The film follows a widowed teacher who returns to the island where she grew up. It was shot in 28 days on a small budget,
      and became the surprise hit of the summer. A television series is planned for next year.
